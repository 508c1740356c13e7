//! What a line says whatever stands around it. A job that restarts prints the same lines again, so that is remembered.

use std::{cell::OnceCell, collections::hash_map::Entry};

use rustc_hash::FxHashMap;
use triage_corpus::{Corpus, Hit, Rule};
use triage_parser::{Message, Supervisor, Time, messages, progress::Progress};
use triage_scan::hit_of;

const MAX_REMEMBERED: usize = 1 << 13;

/// One message.
pub(crate) struct Parsed<'a> {
    pub message: Message<'a>,
    pub hit: Option<Hit<'a>>,
    pub stamp: Option<Time>,
    pub supervisor: Option<Supervisor>,
    pub is_mild: bool,
    pub indent: usize,
    progress: OnceCell<Option<(&'a Rule, Progress)>>,
}

impl<'a> Parsed<'a> {
    fn all(corpus: &'a Corpus, line: &'a str) -> impl Iterator<Item = Self> {
        messages(line).map(|message| Self {
            hit: hit_of(corpus, &message),
            stamp: message.prefix.time.or_else(|| Time::find(message.text)),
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
    /// Most lines never come again, so a line's messages are stored when it does.
    met: FxHashMap<&'a str, Option<Box<[Parsed<'a>]>>>,
}

impl<'a> Parser<'a> {
    pub(crate) fn new(corpus: &'a Corpus, lines: usize) -> Self {
        let mut met = FxHashMap::default();
        met.reserve(lines.min(MAX_REMEMBERED));
        Self { corpus, met }
    }

    /// Gives each message of `line` to `read`, with its position.
    pub(crate) fn each(&mut self, line: &'a str, mut read: impl FnMut(usize, &Parsed<'a>)) {
        if self.met.len() == MAX_REMEMBERED {
            self.met.clear();
        }
        let fresh = Parsed::all(self.corpus, line);
        match self.met.entry(line) {
            Entry::Vacant(place) => {
                place.insert(None);
                fresh.enumerate().for_each(|(at, it)| read(at, &it));
            }
            Entry::Occupied(met) => {
                let stored = met.into_mut().get_or_insert_with(|| fresh.collect());
                stored.iter().enumerate().for_each(|(at, it)| read(at, it));
            }
        }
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
            let mut parser = Parser::new(&CORPUS, lines.len());
            let show = |at, it: &Parsed<'_>| {
                let hit = it.hit.as_ref().map(|hit| (hit.rule.id(), &hit.captures));
                let progress = it.progress(&CORPUS).map(|(rule, progress)| (rule.id(), progress));
                format!("{:?}", (at, &it.message, hit, it.stamp, it.supervisor, it.is_mild, it.indent, progress))
            };
            for line in &lines {
                let mut given = Vec::new();
                parser.each(line, |at, it| given.push(show(at, it)));
                let fresh = Parsed::all(&CORPUS, line).enumerate();
                prop_assert_eq!(given, fresh.map(|(at, it)| show(at, &it)).collect::<Vec<_>>());
            }
        }
    }
}
