//! Finds the lines of stack dumps in a chunk. Frames hold no fixed text, so they are followed from a heading, or from
//! the start of the chunk, which may lie inside a dump.

use std::{
    hash::BuildHasher,
    sync::{Arc, LazyLock},
};

use aho_corasick::{AhoCorasick, MatchKind};
use foldhash::fast::FixedState;
use memchr::{memchr, memrchr};
use rustc_hash::FxHashMap;
use triage_parser::{
    Prefix,
    stack::{self, Line},
};

use super::{Sifter, clean, last_drawn, lines, margin::Margin};
use crate::{
    Scanner, StackDump, Stacks,
    fingerprint::hash,
    stacks::{
        assemble::{MAX_GAP, StackLine},
        said::Said,
    },
};

/// How far `py-spy dump --locals` indents a variable.
const VARIABLE: &str = "            ";
const MAX_MET: usize = 1 << 12;

static CLUES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut builder = AhoCorasick::builder();
    builder.match_kind(MatchKind::LeftmostFirst);
    let clues = stack::CLUES.iter().chain([&VARIABLE]);
    builder
        .build(clues)
        .expect("a few short texts fit an automaton")
});

/// What the lines of one file hold of dumps, by their hashes. Threads and ranks share most of their frames.
#[derive(Clone, Default)]
pub(super) struct Met(FxHashMap<u64, Box<[Arc<Said>]>>);

impl Sifter<'_> {
    pub(super) fn find_stacks(&mut self, bytes: &[u8], starts_outside: bool) {
        let openings = std::mem::take(&mut self.out.stack_openings);
        let remembers = self.scanner.tuned && !openings.is_empty();
        let mut openings = openings.into_iter();
        // The first line that is too far from any dump to belong to it.
        let mut out_of_reach = if starts_outside { 0 } else { MAX_GAP + 1 };
        let (mut offset, mut number) = (0, 0);
        while offset <= bytes.len() {
            if number >= out_of_reach && self.scanner.tuned {
                let Some((at, line)) = openings.find(|(_, line)| u64::from(*line) >= number) else {
                    return;
                };
                offset = memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1);
                number = line.into();
            }
            let end = memchr(b'\n', &bytes[offset..]).map_or(bytes.len(), |length| offset + length);
            let (raw, is_in_reach) = (last_drawn(&bytes[offset..end]), number < out_of_reach);
            let read = || said_in(self.scanner, self.margin, raw, is_in_reach);
            let Met(met) = &mut self.known.stack_lines;
            if met.len() == MAX_MET {
                met.clear();
            }
            let all = if remembers {
                let key = FixedState::default().hash_one((raw, is_in_reach));
                &*met.entry(key).or_insert_with(read)
            } else {
                &read()
            };
            for said in all {
                out_of_reach = number + MAX_GAP + 1;
                self.out.stacks.push(StackLine {
                    number,
                    offset: offset as u64,
                    said: said.clone(),
                });
            }
            (offset, number) = (end + 1, number + 1);
        }
    }
}

/// A record may hold several lines.
fn said_in(
    scanner: &Scanner,
    margin: &Margin,
    raw: &[u8],
    mut is_in_reach: bool,
) -> Box<[Arc<Said>]> {
    let said = |part: &[u8]| {
        let redrawn = part.trim_ascii_end().rsplit(|byte| *byte == b'\r').next();
        let text = margin.strip(clean(redrawn.unwrap_or_default()));
        let has_a_clue = text.ends_with(')') || text.contains('#') || CLUES.is_match(&*text);
        if scanner.tuned && !has_a_clue {
            return None;
        }
        let (writer, line) = stack_line(&text, is_in_reach)?;
        is_in_reach = true;
        Some(Arc::new(Said::new(writer, &text, line)))
    };
    lines(&margin.unwrapped(raw)).filter_map(said).collect()
}

/// Tells the kept lines that are no part of `stacks`. A variable such as `step: 12` would pass for the job's progress.
pub(crate) fn is_outside(stacks: &Stacks) -> impl Fn(&(u64, crate::Line)) -> bool {
    let span = |dump: &StackDump| {
        let lines = || {
            dump.threads
                .iter()
                .flat_map(|thread| &thread.lines)
                .copied()
        };
        lines().min().zip(lines().max())
    };
    let mut spans: Vec<_> = stacks.dumps.iter().filter_map(span).collect();
    spans.sort_unstable();
    // Dumps may overlap, so each end becomes the furthest so far.
    (1..spans.len()).for_each(|at| spans[at].1 = spans[at].1.max(spans[at - 1].1));
    move |(_, line)| {
        let started = &spans[..spans.partition_point(|(first, _)| *first <= line.number)];
        let is_within = started.last().is_some_and(|(_, last)| line.number <= *last);
        !is_within || stack_line(&line.text, true).is_none()
    }
}

/// The line's writer and what it says, if it belongs to a dump.
fn stack_line(text: &str, is_in_reach: bool) -> Option<(u64, Line<'_>)> {
    let mut prefix = Prefix::default();
    let body = match prefix.read(text) {
        // gdb's remarks in brackets read as a prefix.
        "" => text,
        body => body,
    };
    let line = if is_in_reach {
        let is_variable = || text.contains(VARIABLE) && body.contains(": ");
        Line::parse(body).or_else(|| is_variable().then_some(Line::Filler))?
    } else {
        Line::heading(body).filter(Line::opens)?
    };
    let Prefix {
        host,
        source,
        pid,
        rank,
        local_rank,
        task,
        ..
    } = prefix;
    Some((hash((host, source, pid, rank, local_rank, task)), line))
}
