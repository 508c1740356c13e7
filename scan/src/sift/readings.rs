//! Keeps what tells how a job is set up and how fast it runs. None of it is a sign of failure, so it is kept apart.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::AhoCorasick;
use triage_parser::{
    Message, Prefix, Shape, benchmark, inspector, messages,
    nccl::{self, Stamp},
    setup::{self, Detail},
};

use super::{Sifter, meaning::Part};
use crate::{
    Line,
    fingerprint::hash,
    fold::{Kept, Kind, Repeats},
    mask_lines,
};

/// Of one file: the rows and headings of some hundred benchmarks, and the ranks of the largest job.
const BENCHMARK_LINES: u32 = 1 << 14;
const BENCHMARK_RANKS: u32 = 1 << 17;
/// Lines that all ranks of a communicator print at about the same moment.
const MEETINGS: [&str; 2] = [" nNodes ", "- Init COMPLETE"];

/// Lines that are not NCCL's are read only if they hold one of these, or are rows.
pub(crate) fn anchors() -> impl Iterator<Item = &'static &'static str> {
    setup::ANCHORS
        .iter()
        .chain(benchmark::ANCHORS)
        .chain([&inspector::ANCHOR])
}

/// What a line of NCCL's must hold to be of use here.
pub(super) fn nccl_clues() -> Vec<&'static str> {
    [setup::NCCL_CLUES, &MEETINGS].concat()
}

static CLUES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::new(
        anchors()
            .chain(benchmark::ROW_ANCHORS)
            .copied()
            .chain(nccl_clues()),
    )
    .expect("a few short texts fit an automaton")
});

impl Sifter<'_> {
    /// Takes `raw` if it is a record of NCCL Inspector.
    pub(super) fn inspected(&mut self, raw: &[u8]) -> bool {
        let record = inspector::Record::parse(raw);
        record
            .inspect(|record| self.out.inspected.push(record, self.out.newlines))
            .is_some()
    }

    /// The messages to keep, each with its place in the text.
    pub(super) fn readings(&mut self, part: &Part) -> Vec<(Kind, Range<usize>)> {
        if !CLUES.is_match(part.text) {
            return Vec::new();
        }
        messages(part.text)
            .filter_map(|message| self.reading(part, &message))
            .collect()
    }

    /// The same for one message of `part`.
    pub(super) fn reading(
        &mut self,
        Part { raw, text, .. }: &Part,
        message: &Message,
    ) -> Option<(Kind, Range<usize>)> {
        if let Shape::Nccl(nccl) = &message.shape
            && let Some(stamp) = Stamp::of_line(raw)
            && let Some(comm) = nccl::meeting(nccl.message)
        {
            self.out
                .calls
                .push_meeting(nccl.writer, comm, self.out.newlines, stamp);
        }
        let start = message.text.as_ptr().addr() - text.as_ptr().addr();
        let kind = kind_of(message, text.starts_with("  "))?;
        Some((kind, start..start + message.text.len()))
    }
}

/// The keys of the kinds that nothing more is kept of once there [are enough rows](has_enough_rows).
pub(super) const OF_BENCHMARKS: [u64; 2] = [BENCHMARK_LINES as u64, BENCHMARK_RANKS as u64];

/// Whether more rows would not be kept.
pub(crate) fn has_enough_rows(readings: &Repeats) -> bool {
    readings.kept_of(BENCHMARK_LINES.into()) > BENCHMARK_LINES
}

/// The kept lines in order, with their secrets masked, and a word on those that were too many.
pub(crate) fn finish(readings: Repeats) -> (Vec<Line>, Option<String>) {
    let is_cut = [BENCHMARK_LINES, BENCHMARK_RANKS]
        .iter()
        .any(|first| readings.kept_of((*first).into()) > *first);
    let mut kept = readings.in_order();
    if is_cut {
        // The last line of a kind that is full depends on where the scan stopped looking for rows.
        let mut room = [BENCHMARK_LINES, BENCHMARK_RANKS];
        kept.retain(|kept| {
            let has_rows_left = room[0] > 0;
            let room = &mut room[usize::from(kept.kind.first == BENCHMARK_RANKS)];
            let fits = !kept.kind.structural || has_rows_left && *room > 0;
            *room -= u32::from(fits && kept.kind.structural);
            fits
        });
        // A run whose summary was cut off here would seem never to have ended.
        let is_summary = |kept: &Kept| {
            let body = || Prefix::default().read(&kept.line.text);
            kept.line.text.contains('#')
                && matches!(
                    benchmark::Line::parse(body()),
                    Some(benchmark::Line::Summary(_))
                )
        };
        if let Some(end) = kept.iter().rfind(|it| is_summary(it)).map(|it| it.offset) {
            kept.retain(|kept| !kept.kind.structural || kept.offset <= end);
        }
    }
    let mut lines: Vec<_> = kept.into_iter().map(|kept| kept.line).collect();
    lines.shrink_to_fit();
    mask_lines(lines.iter_mut().map(|line| &mut line.text));
    (
        lines,
        is_cut.then(|| "too many benchmarks: the first were kept".into()),
    )
}

fn kind_of(message: &Message, indented: bool) -> Option<Kind> {
    if !matches!(message.shape, Shape::Nccl(_))
        && let Some(line) = benchmark::Line::parse(message.body)
    {
        let is_rank = matches!(line, benchmark::Line::Device { .. });
        let first = if is_rank {
            BENCHMARK_RANKS
        } else {
            BENCHMARK_LINES
        };
        return Some(Kind {
            writer: 0,
            key: first.into(),
            first,
            structural: true,
            is_landmark: false,
            opens: None,
            in_block: None,
            routine: None,
        });
    }
    let host = match &message.shape {
        Shape::Nccl(line) => line.writer.host,
        _ => message.prefix.host,
    };
    let details = setup::details(message);
    let what = match &details[..] {
        // The first communicator of a host is the one that waits for the others.
        [Detail::InitSeconds(_)] => 0,
        [] if indented || matches!(message.shape, Shape::Nccl(_)) => return None,
        [] => hash(Some(setup::settings(message)).filter(|all| !all.is_empty())?),
        details => hash(details),
    };
    Some(Kind {
        writer: hash(host),
        key: hash((host, what)),
        first: 1,
        structural: false,
        is_landmark: false,
        opens: None,
        in_block: None,
        routine: None,
    })
}
