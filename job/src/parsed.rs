//! What a line says whatever stands around it. A job that restarts prints the same lines again, so that is remembered.

use std::{cell::OnceCell, collections::hash_map::Entry, sync::Arc};

use rustc_hash::{FxBuildHasher, FxHashMap};
use triage_corpus::{Corpus, Hit, Rule};
use triage_parser::{
    Message, Supervisor, Time,
    clocks::{Clock, Clocks},
    messages,
    progress::Progress,
};
use triage_scan::hit_of;

/// In a shorter excerpt, too few lines come again to repay hashing them all.
const LEAST_LINES: usize = 256;
const MAX_REMEMBERED: usize = 1 << 13;

/// One message.
pub(crate) struct Parsed<'a> {
    pub message: Message<'a>,
    pub hit: Option<Arc<Hit<'a>>>,
    pub stamp: Option<(Time, Clock)>,
    pub supervisor: Option<Supervisor>,
    pub is_mild: bool,
    pub indent: usize,
    progress: OnceCell<Option<(&'a Rule, Progress)>>,
}

impl<'a> Parsed<'a> {
    fn all(corpus: &'a Corpus, clocks: Clocks, line: &'a str) -> impl Iterator<Item = Self> {
        messages(line).map(move |message| Self {
            hit: hit_of(corpus, &message).map(Arc::new),
            stamp: clocks.time_of(&message),
            supervisor: Supervisor::of(&message),
            is_mild: message.is_mild(),
            indent: message.indent_in(line),
            progress: OnceCell::new(),
            message,
        })
    }

    /// The rule by which it shows progress, and what it counts.
    pub(crate) fn progress(&self, corpus: &'a Corpus) -> Option<(&'a Rule, Progress)> {
        let text = self.message.text;
        let parse = || {
            Some((
                corpus.progress_rule(text.as_bytes())?,
                Progress::parse(text),
            ))
        };
        *self.progress.get_or_init(parse)
    }
}

/// Parses the lines of one file.
pub(crate) struct Parser<'a> {
    corpus: &'a Corpus,
    clocks: Clocks,
    /// Most lines never come again, so a line's messages are stored when it does.
    met: Option<FxHashMap<&'a str, Option<Box<[Parsed<'a>]>>>>,
}

impl<'a> Parser<'a> {
    pub(crate) fn new(corpus: &'a Corpus, clocks: Clocks, lines: usize) -> Self {
        let room = lines.min(MAX_REMEMBERED);
        let met = (lines >= LEAST_LINES)
            .then(|| FxHashMap::with_capacity_and_hasher(room, FxBuildHasher));
        Self {
            corpus,
            clocks,
            met,
        }
    }

    /// Gives each message of `line` to `read`, with its position.
    pub(crate) fn each(&mut self, line: &'a str, mut read: impl FnMut(usize, &Parsed<'a>)) {
        let fresh = Parsed::all(self.corpus, self.clocks, line);
        if let Some(met) = &mut self.met {
            if met.len() == MAX_REMEMBERED {
                met.clear();
            }
            match met.entry(line) {
                Entry::Vacant(place) => _ = place.insert(None),
                Entry::Occupied(met) => {
                    let stored = met.into_mut().get_or_insert_with(|| fresh.collect());
                    return stored.iter().enumerate().for_each(|(at, it)| read(at, it));
                }
            }
        }
        fresh.enumerate().for_each(|(at, it)| read(at, &it));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    static CORPUS: LazyLock<Corpus> = LazyLock::new(Corpus::built_in);
    const PARTS: &[&str] = &[
        "[rank3]: ",
        "    ",
        "File \"train.py\", line 3, in step",
        "2026-03-04 05:06:07,123 INFO step 5/2000 loss 1.5",
        "RuntimeError: CUDA out of memory.",
        "a:1:1 [0] NCCL INFO Connected all rings",
    ];

    proptest! {
        #[test]
        fn a_line_that_comes_again_says_what_it_would_afresh(lines in vec(vec(select(PARTS), 1..3), 1..80)) {
            let lines: Vec<_> = lines.iter().map(|parts| parts.concat()).collect();
            let mut parser = Parser::new(&CORPUS, Clocks::default(), LEAST_LINES);
            let show = |at, it: &Parsed<'_>| {
                let hit = it.hit.as_ref().map(|hit| (hit.rule.id(), &hit.captures));
                let progress = it.progress(&CORPUS).map(|(rule, progress)| (rule.id(), progress));
                format!("{:?}", (at, &it.message, hit, it.stamp, it.supervisor, it.is_mild, it.indent, progress))
            };
            for line in &lines {
                let mut given = Vec::new();
                parser.each(line, |at, it| given.push(show(at, it)));
                let fresh = Parsed::all(&CORPUS, Clocks::default(), line).enumerate();
                prop_assert_eq!(given, fresh.map(|(at, it)| show(at, &it)).collect::<Vec<_>>());
            }
        }
    }
}
