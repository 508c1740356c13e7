//! What was put around a job's lines on their way into one file, learned from the start of that file.

mod front;
mod stamps;

use std::{borrow::Cow, cell::RefCell, sync::LazyLock};

use memchr::{memchr, memmem::Finder};
use rustc_hash::FxHashSet;

use triage_corpus::Corpus;
use triage_parser::{Prefix, nccl, uncoloured};

use self::front::{Front, says_something, unknown_front};
use super::{
    clean, docker,
    record::{Records, has_lost_prose},
    split_at_each,
};
use crate::{
    Scanner,
    anchors::{Marks, Templates},
};

const MAX_LINES: usize = 200;
const MAX_RECORDS: usize = 16;
const MAX_WITNESSES: usize = 32;
/// So many lines with nothing unknown in front show that the log has no such prefix.
const ENOUGH_BARE: usize = 4;

/// One of the anchors.
static NCCL: LazyLock<Finder> = LazyLock::new(|| Finder::new("NCCL "));

/// The layers, from the outside in. Empty for a log that is as its job wrote it.
#[derive(Default, PartialEq)]
pub(crate) struct Margin {
    pub is_dockers: bool,
    records: Records,
    is_numbered: bool,
    front: Option<Front>,
    has_relays_level: bool,
}

impl Margin {
    fn none() -> Self {
        Self {
            records: Records::None,
            ..Self::default()
        }
    }

    /// `None` when no line of `block` can tell. `seen` has the templates that could not in the blocks before it.
    pub(crate) fn learn(
        scanner: &Scanner,
        templates: &mut Templates,
        seen: &mut Option<FxHashSet<u64>>,
        block: &[u8],
    ) -> Option<Self> {
        if seen.is_none() && is_nccls_own(block) {
            return Some(Self::none());
        }
        let templates = RefCell::new(templates);
        let anchored = lines(block).filter(|raw| {
            // Its addresses would make a new template of each.
            if NCCL.find(raw).is_some() {
                return true;
            }
            let mut templates = templates.borrow_mut();
            let stop = templates.find(
                &scanner.anchors,
                (&mut Templates::parts(raw), 0),
                Marks::WORTH_PARSING,
                &mut Vec::new(),
            );
            stop.part < raw.len()
        });
        let anchored = anchored.take(MAX_LINES);
        if let Some(seen) = seen {
            let is_new = |raw: &&[u8]| seen.insert(templates.borrow().key(raw));
            let new: Vec<_> = anchored.clone().filter(is_new).collect();
            Self::told_by(scanner, block, new.into_iter())?;
        }
        seen.get_or_insert_default();
        Self::told_by(scanner, block, anchored)
    }

    fn told_by<'a>(
        scanner: &Scanner,
        block: &'a [u8],
        mut anchored: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Option<Self> {
        let records: Vec<_> = anchored.by_ref().take(MAX_RECORDS).collect();
        let anchored = records.iter().copied().chain(anchored);
        let start = records.first().map_or(block.len(), |first| {
            first.as_ptr().addr() - block.as_ptr().addr()
        });
        let first_lines: Vec<_> = lines(block).take(MAX_RECORDS).collect();
        let mut margin = Self {
            records: Records::learn(&first_lines, &records),
            ..Self::default()
        };
        margin.is_numbered = stamps::are_numbered(margin.texts(block).take(MAX_LINES));

        let (fronts, bare) = margin.witnesses(scanner, anchored.clone());
        if fronts.len() > 2 * bare {
            let has_no_front =
                |line: &String| unknown_front(line).is_none_or(|front| front != fronts[0]);
            let from_first = margin.texts(&block[start..]).skip_while(has_no_front);
            let sample: Vec<_> = from_first
                .filter(|line| !line.trim().is_empty())
                .take(MAX_LINES)
                .collect();
            margin.front = Front::best(&fronts, &sample);
        }
        margin.has_relays_level = margin.is_relayed(anchored);

        if bare > 0 && margin.records == Records::Unknown {
            margin.records = Records::None;
        }
        (!fronts.is_empty() || margin != Self::default()).then_some(margin)
    }

    /// The unknown prefixes in front of NCCL's and PyTorch's lines, and how many such lines have none.
    fn witnesses<'a>(
        &self,
        scanner: &Scanner,
        raw: impl Iterator<Item = &'a [u8]>,
    ) -> (Vec<String>, usize) {
        let (mut fronts, mut bare) = (Vec::new(), 0);
        for line in raw.flat_map(|raw| self.texts(raw)) {
            match unknown_front(&line) {
                Some("") => bare += 1,
                Some(front) if !says_something(scanner, front) => fronts.push(front.to_owned()),
                _ => {}
            }
            if bare == ENOUGH_BARE || fronts.len() == MAX_WITNESSES {
                break;
            }
        }
        (fronts, bare)
    }

    fn is_relayed<'a>(&self, raw: impl Iterator<Item = &'a [u8]>) -> bool {
        let votes = raw
            .flat_map(|raw| self.texts(raw))
            .filter_map(|line| stamps::is_relayed(&line));
        let votes: Vec<_> = votes.take(ENOUGH_BARE).collect();
        2 * votes.iter().filter(|is_relayed| **is_relayed).count() > votes.len()
    }

    /// The job's lines in `bytes`, without the layers that are known so far.
    fn texts(&self, bytes: &[u8]) -> impl Iterator<Item = String> {
        lines(bytes).flat_map(|raw| {
            let text = self.unwrapped(raw);
            let texts = text
                .split(|byte| *byte == b'\n')
                .map(|line| self.strip(clean(line)).into_owned());
            texts.collect::<Vec<_>>()
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        let is_export = matches!(self.records, Records::Export(_));
        !(is_export || self.is_numbered || self.front.is_some() || self.has_relays_level)
    }

    /// Whole lines, without the layer that comes off them all at once.
    pub(super) fn opened<'a>(&self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        match self.is_dockers {
            true => docker::unwrapped(chunk).into(),
            false => chunk.into(),
        }
    }

    /// The text that a record holds, which may have several lines, or else `raw` without its colour.
    pub(crate) fn unwrapped<'a>(&self, raw: &'a [u8]) -> Cow<'a, [u8]> {
        match uncoloured(raw) {
            Cow::Borrowed(_) => self.records.unwrapped(raw),
            Cow::Owned(plain) => match self.records.unwrapped(&plain) {
                Cow::Borrowed(text) if text.len() == plain.len() => plain.into(),
                text => text.into_owned().into(),
            },
        }
    }

    /// Like [`Margin::unwrapped`], for a line without colour. A job's data stays whole if a site has written a rule for it.
    pub(crate) fn for_rules<'a>(&self, corpus: &Corpus, raw: &'a [u8]) -> Cow<'a, [u8]> {
        let is_a_sites = || {
            corpus
                .best_hit(&clean(raw), false)
                .is_some_and(|hit| hit.rule.from_site)
        };
        match self.records.unwrapped(raw) {
            Cow::Owned(text) if has_lost_prose(&text) && is_a_sites() => raw.into(),
            text => text,
        }
    }

    /// One line of that text without the margin. Known prefixes on either side of it stay.
    pub(crate) fn strip<'a>(&self, mut line: Cow<'a, str>) -> Cow<'a, str> {
        if self.is_numbered
            && let Some(place) = stamps::line_number(&line)
        {
            line.to_mut().drain(place);
        }
        if let Some(place) = self.front.as_ref().and_then(|front| front.place(&line)) {
            line.to_mut().drain(place);
        }
        if self.has_relays_level
            && let Some(place) = stamps::level(&line)
        {
            line.to_mut().drain(place);
        }
        line
    }
}

/// Whether a log starts as the file that NCCL writes for each process does.
fn is_nccls_own(start: &[u8]) -> bool {
    let starts_with_its_host = |raw: &&[u8]| {
        let host = || nccl::Line::parse(str::from_utf8(raw).ok()?)?.writer.host;
        // A number there may be one that `grep -n` wrote.
        raw.first().is_some_and(u8::is_ascii_alphabetic)
            && host().is_some_and(|host| host.as_ptr() == raw.as_ptr())
    };
    let first = lines(start).take(ENOUGH_BARE);
    first.take_while(starts_with_its_host).count() == ENOUGH_BARE
}

/// A carriage return ends a line only where no line feed does. Elsewhere it redraws a bar, behind one margin.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let bytes = bytes.trim_ascii_end();
    split_at_each(
        if memchr(b'\n', bytes).is_some() {
            b'\n'
        } else {
            b'\r'
        },
        bytes,
    )
}

fn known_off(line: &str) -> &str {
    Prefix::default().read(line)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    static CORPUS: LazyLock<Corpus> = LazyLock::new(Corpus::built_in);
    static SCANNER: LazyLock<Scanner> = LazyLock::new(|| Scanner::new(&CORPUS));
    /// `#` stands for the line's number.
    const FRONTS: &[&str] = &[
        "#:", "#-", "a.log-#-", "x/a:#:", "INFO ", "[INFO] ", "job #| ",
    ];
    const LINES: &[&str] = &[
        "gpu-1:7:7 [0] NCCL INFO Using network IB",
        "gpu-1:7:8 [0] NCCL INFO NCCL_NET set by environment to \"IB\", a=b",
        "gpu-1:7:8 [0] init.cc:5 NCCL WARN Cuda failure 'out of memory'",
        "NCCL version 2.27.7+cuda12.8",
    ];

    proptest! {
        #[test]
        fn a_log_that_passes_for_nccls_own_would_show_no_margin(
            front in prop::option::of(select(FRONTS)),
            log in vec(select(LINES), 1..12),
        ) {
            let fronted = |(line, number): (&&str, u32)| {
                front.unwrap_or_default().replace('#', &number.to_string()) + line + "\n"
            };
            let block: String = log.iter().zip(1..).map(fronted).collect();
            let has_headers = log.iter().take_while(|line| line.starts_with("gpu")).count() >= ENOUGH_BARE;
            let block = block.as_bytes();
            prop_assert_eq!(is_nccls_own(block), front.is_none() && has_headers);
            if is_nccls_own(block) {
                prop_assert!(Margin::told_by(&SCANNER, block, lines(block)) == Some(Margin::none()));
            }
        }
    }
}
