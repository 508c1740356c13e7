//! Finds the lines of one chunk that are worth parsing, without looking at the others one by one.

mod alike;
mod bulk;
pub(crate) mod docker;
pub(crate) mod margin;
mod meaning;
mod ordinary;
pub(crate) mod readings;
pub(crate) mod record;
pub(crate) mod stacks;
mod stamped;
mod steps;

use std::{borrow::Cow, ops::Range};

use memchr::{memchr, memchr_iter, memchr2, memrchr2};
use triage_parser::{plain, uncoloured};

pub(crate) use self::meaning::Late;
use self::{
    bulk::Patterns,
    margin::Margin,
    meaning::{Effects, Meanings, Part},
};
use crate::{
    Scanner,
    anchors::{Marks, Templates},
    calls::ChunkCalls,
    chunks::Chunk,
    fingerprint::{Columns, Digits, Parts},
    fold::{Repeats, Tally},
    inspected::Inspections,
    select::{Choice, FOLLOW, Follows, choose},
    stacks::assemble::StackLine,
    steps::StepLine,
    surroundings::{FIRST_LINES, Offered, Placed},
};

/// Of a longer text, both ends are kept: a message may be glued to the end of anything.
pub(crate) const MAX_TEXT: usize = 8192;

/// Line numbers count from 0, and offsets from the start of the chunk. Secrets are not masked yet.
#[derive(Default)]
pub(crate) struct Sifted {
    pub lines: Repeats,
    pub calls: ChunkCalls,
    pub readings: Repeats,
    pub late: Vec<Late>,
    pub inspected: Inspections,
    pub steps: Vec<StepLine>,
    pub offers: Vec<Offered>,
    pub first_with_a_time: Option<Placed>,
    pub stacks: Vec<StackLine>,
    /// The number of each line that may open a stack dump, after an offset in it.
    stack_openings: Vec<(usize, u32)>,
    pub last_other_line: Option<u32>,
    pub damaged_lines: u64,
    pub bytes: u64,
    pub newlines: u32,
    pub ends_mid_line: bool,
}

/// Of the lines, and of the readings.
type Tallies = [Tally; 2];

/// What a thread has learned from earlier lines. It changes only the speed.
#[derive(Clone)]
pub(crate) struct Known {
    pub templates: Templates,
    patterns: Patterns,
    // The rest is of one file.
    meanings: Meanings,
    stack_lines: stacks::Met,
    tallies: Tallies,
    newlines: u64,
    has_enough_rows: bool,
}

impl Known {
    pub(crate) fn new(scanner: &Scanner) -> Self {
        let (patterns, meanings, tallies, newlines, has_enough_rows) = Default::default();
        let templates = Templates::new(scanner.tuned);
        Self {
            templates,
            patterns,
            meanings,
            stack_lines: Default::default(),
            tallies,
            newlines,
            has_enough_rows,
        }
    }

    /// For a thread that is to read later chunks of the same file.
    pub(crate) fn fork(&self) -> Self {
        let mut fork = self.clone();
        fork.meanings.forget_counts();
        // Threads that shared these would contend for their reference counts.
        fork.stack_lines = Default::default();
        fork
    }

    /// Forgets what holds for one file only, and gives up the lines that were only counted.
    pub(crate) fn end_file(&mut self) -> Vec<Late> {
        (self.tallies, self.newlines, self.has_enough_rows) = Default::default();
        self.stack_lines = Default::default();
        self.meanings.end_file()
    }

    pub(crate) fn skip_benchmarks(&mut self) {
        self.has_enough_rows = true;
        self.tallies[1].close(&readings::OF_BENCHMARKS);
    }

    fn wanted(&self) -> Marks {
        if self.has_enough_rows {
            Marks::ANCHOR
        } else {
            Marks::WORTH_PARSING
        }
    }
}

struct Sifter<'a> {
    scanner: &'a Scanner<'a>,
    margin: &'a Margin,
    known: &'a mut Known,
    /// Its number, or `None` within its context.
    chunk: Option<usize>,
    out: Sifted,
    /// For how many more lines a traceback may go on, and a WARN's text is due. As bytes, the compiler would load
    /// them together with their neighbours, which stalls the processor after each store.
    follow: u32,
    announced: u32,
    /// In a log of one chunk, too few lines come again to repay remembering all.
    remembers: bool,
    /// What is being walked through.
    bytes: &'a [u8],
    /// Where its lines have a collector's time.
    stamps: Option<Columns>,
    /// A line was met again, so the next ones may be too.
    came_again: bool,
    /// Stretches in which nothing was kept, each with the number of the line that its end is on.
    dull: Vec<(Range<usize>, u32)>,
    /// Where the parts end that may show progress, in their order.
    progress: Vec<usize>,
}

/// The bytes of its context only set the state that the chunk starts in. `starts_outside_dumps` is asked last, when the
/// chunk before has most often been merged.
pub(crate) fn sift(
    scanner: &Scanner,
    margin: &Margin,
    known: &mut Known,
    (buffer, chunk): (&[u8], &Chunk),
    starts_outside_dumps: impl FnOnce() -> bool,
) -> Sifted {
    let (context, raw) = buffer.split_at(chunk.context);
    let (context, bytes) = (&*margin.opened(context), &*margin.opened(raw));
    let mut sifter = Sifter::new(scanner, margin, known);
    sifter.remembers = scanner.tuned
        && (chunk.number > 0 || !chunk.is_last)
        && !sifter.known.meanings.is_resting();
    if sifter.remembers && margin.is_empty() {
        sifter.stamps = stamped::columns(bytes);
    }
    sifter.walk(context);
    (sifter.out, sifter.dull, sifter.progress) = Default::default();
    sifter.chunk = Some(chunk.number);
    sifter.walk(bytes);
    if sifter.stamps.is_some() {
        sifter.known.meanings.restamp(chunk.number, bytes);
    }
    sifter.known.meanings.end_chunk(&mut sifter.out);
    sifter.find_last_other_line(bytes);
    sifter.out.offers = sifter.offers(bytes);
    sifter.out.steps = sifter.step_lines(raw, chunk.offset);
    if sifter.known.newlines < FIRST_LINES {
        sifter.out.first_with_a_time = sifter.first_with_a_time(bytes);
    }
    sifter.find_stacks(bytes, starts_outside_dumps());
    if scanner.tuned && !chunk.is_last {
        let [lines, readings] = &mut sifter.known.tallies;
        lines.add(&sifter.out.lines);
        readings.add(&sifter.out.readings);
        sifter.known.newlines += u64::from(sifter.out.newlines);
    }
    Sifted {
        bytes: bytes.len() as u64,
        ends_mid_line: buffer.last().is_some_and(|byte| *byte != b'\n'),
        ..sifter.out
    }
}

/// Every line of `bytes` that is worth keeping, however many say the same.
pub(crate) fn sift_all(scanner: &Scanner, margin: &Margin, bytes: &[u8]) -> Sifted {
    let mut known = Known::new(scanner);
    known.tallies[0].keeps_all = true;
    let chunk = Chunk {
        number: 0,
        offset: 0,
        context: 0,
        is_last: true,
    };
    sift(scanner, margin, &mut known, (bytes, &chunk), || true)
}

impl<'a> Sifter<'a> {
    fn new(scanner: &'a Scanner<'a>, margin: &'a Margin, known: &'a mut Known) -> Self {
        let (chunk, out, follow, announced, came_again, dull, progress) = Default::default();
        Self {
            scanner,
            margin,
            known,
            chunk,
            out,
            follow,
            announced,
            remembers: false,
            bytes: &[],
            stamps: None,
            came_again,
            dull,
            progress,
        }
    }

    fn walk(&mut self, bytes: &'a [u8]) {
        self.bytes = bytes;
        let (anchors, wanted) = (&self.scanner.anchors, self.known.wanted());
        let has_shortcuts = self.scanner.tuned && self.margin.is_empty();
        let (mut templates, mut texts) = (
            Templates::parts(bytes),
            Parts::new(bytes, self.digits(true)),
        );
        let mut at = 0;
        while at < bytes.len() {
            let mut first_part = at;
            if self.follows() == Follows::default() {
                let stop = self.known.templates.find(
                    anchors,
                    (&mut templates, at),
                    wanted,
                    &mut self.progress,
                );
                self.out.newlines += stop.newlines;
                if !bytes[at..stop.line].trim_ascii_end().is_empty() {
                    self.dull.push((at..stop.line, self.out.newlines));
                }
                (at, first_part) = (stop.line, stop.part);
            }
            if has_shortcuts && first_part == at {
                at = self.shortcuts(&mut texts, at);
                if at > first_part {
                    continue;
                }
            }
            let end = memchr(b'\n', &bytes[first_part..]).map_or(bytes.len(), |n| first_part + n);
            if at < bytes.len() {
                self.line(&bytes[at..end], at, first_part - at);
            }
            self.out.newlines += u32::from(end < bytes.len());
            at = end + 1;
        }
        let channels = &mut self.known.patterns.channels;
        channels.pass_on(bytes, &mut self.out.lines);
    }

    /// Reads the lines from `at` on that need no grammar, and returns where it stopped.
    fn shortcuts(&mut self, texts: &mut Parts, start: usize) -> usize {
        let mut at = self.repeated(texts, start);
        // After a line that is not NCCL's, the next is most often dull.
        while at == start
            || self
                .out
                .last_other_line
                .is_none_or(|line| line + 1 < self.out.newlines)
        {
            self.came_again = false;
            at = self.bulk(texts.bytes, at, at > start);
            if !self.came_again {
                break;
            }
            at = self.repeated(texts, at);
        }
        at
    }

    /// How a part is fingerprinted to tell whether it was met before.
    fn digits(&self, is_whole_line: bool) -> Digits {
        self.stamps
            .filter(|_| is_whole_line)
            .map_or(Digits::Count, Digits::BlurredIn)
    }

    fn follows(&self) -> Follows {
        Follows {
            announced: self.announced > 0,
            in_traceback: self.follow > 0,
        }
    }

    #[inline(always)]
    fn pass_line(&mut self) {
        if self.follow | self.announced > 0 {
            (self.follow, self.announced) = (self.follow.saturating_sub(1), 0);
        }
    }

    /// The current line is not NCCL's, and nothing of note stands in `dull`.
    fn other_line(&mut self, dull: Range<usize>) {
        self.out.last_other_line = Some(self.out.newlines);
        if !dull.is_empty() {
            self.dull.push((dull, self.out.newlines));
        }
    }

    #[inline(always)]
    fn heed(&mut self, effects: Effects) {
        // Without the branch, the next line's key would have to wait until this line's effects came from memory.
        if effects.goes_on | effects.announces_warning {
            self.expect_more(effects);
        }
    }

    #[inline(never)]
    fn expect_more(&mut self, effects: Effects) {
        self.follow = if effects.goes_on {
            FOLLOW.into()
        } else {
            self.follow
        };
        self.announced |= u32::from(effects.announces_warning);
    }

    /// Launchers prefix the empty line that comes before a WARN, and that is no text.
    fn has_text(&self, bytes: &[u8]) -> bool {
        parts_backwards(bytes).any(|part| triage_parser::has_text(&self.text(&uncoloured(part))))
    }

    fn find_last_other_line(&mut self, bytes: &[u8]) {
        let mut later = self
            .dull
            .iter()
            .rev()
            .take_while(|(_, last)| Some(*last) > self.out.last_other_line);
        let skipped = later.find_map(|(range, last_line)| {
            let stretch = &bytes[range.clone()];
            let mut end = stretch.len();
            let starts = memchr::memrchr_iter(b'\n', stretch).map(|at| at + 1);
            let back = starts.chain([0]).position(|start| {
                let raw = &stretch[start..std::mem::replace(&mut end, start.saturating_sub(1))];
                self.has_text(&self.margin.unwrapped(last_drawn(raw)))
            })?;
            Some(last_line - back as u32)
        });
        self.out.last_other_line = skipped.or(self.out.last_other_line);
    }

    /// `raw` holds no anchor before its part at `first_part`.
    fn line(&mut self, raw: &[u8], offset: usize, first_part: usize) {
        let mut announced = std::mem::take(&mut self.announced) > 0;
        let in_traceback = self.follow > 0;
        self.follow = self.follow.saturating_sub(1);
        let plain = uncoloured(raw);
        if self.inspected(&plain) {
            return;
        }
        let (mut first_kept, mut only_nccl) = (None, true);
        let unwrapped = self.margin.for_rules(self.scanner.corpus, &plain);
        let is_as_written = matches!(unwrapped, Cow::Borrowed(line) if line.len() == plain.len());
        let line = if is_as_written { raw } else { &unwrapped };
        let (mut parts, mut skipped, mut start) = (Templates::parts(line), Vec::new(), 0);
        // The ends of the parts that may show progress.
        let mut progress = Vec::new();
        while start <= line.len() {
            let follows = Follows {
                announced,
                in_traceback: in_traceback || self.follow > 0,
            };
            if !(follows.announced || follows.in_traceback || self.announced > 0) {
                let next = if is_as_written && start == 0 {
                    first_part
                } else {
                    let (anchors, wanted) = (&self.scanner.anchors, self.known.wanted());
                    self.known
                        .templates
                        .find(anchors, (&mut parts, start), wanted, &mut progress)
                        .part
                };
                skipped.extend((next > start).then_some(&line[start..next]));
                start = next;
                if start == line.len() {
                    break;
                }
            }
            let end = memchr2(b'\r', b'\n', &line[start..]).map_or(line.len(), |n| start + n);
            if end > start || line.get(end) != Some(&b'\r') {
                let is_whole_line =
                    is_as_written && start == 0 && matches!(line[end..], [] | [b'\r']);
                let effects = self.part(
                    (&line[start..], end - start),
                    offset + start.min(raw.len()),
                    follows,
                    is_whole_line,
                );
                only_nccl &= effects.only_nccl;
                if effects.is_of_note {
                    first_kept.get_or_insert(start);
                } else if first_kept.is_none()
                    && !effects.only_nccl
                    && self.may_show_progress(&line[start..])
                {
                    progress.push(end);
                }
            }
            if line.get(end) == Some(&b'\n') {
                announced = std::mem::take(&mut self.announced) > 0;
            }
            start = end + 1;
        }
        // The next chunk is told only of short lines before it.
        if raw.len() > MAX_TEXT {
            (self.follow, self.announced) = (0, 0);
        }
        if !only_nccl || skipped.iter().any(|part| self.has_text(part)) {
            // A bar's earlier states stand before the message that ended its line.
            let length =
                first_kept.map_or(raw.len(), |start| if is_as_written { start } else { 0 });
            self.other_line(offset..offset + length);
            if !is_as_written {
                let ends = memchr_iter(b'\r', &raw[..length]).chain([length.max(first_part)]);
                progress = ends.filter(|end| *end >= first_part).collect();
            }
            let dull = progress
                .into_iter()
                .filter(|end| *end <= length.max(first_part));
            self.progress.extend(dull.map(|end| offset + end));
        }
    }

    fn is_only_a_row(&mut self, rest: &[u8]) -> bool {
        let anchors = &self.scanner.anchors;
        self.scanner.tuned
            && self.known.templates.marks(anchors, rest) & Marks::WORTH_PARSING == Marks::ROW
    }

    fn may_show_progress(&mut self, rest: &[u8]) -> bool {
        let marks = self.known.templates.marks(&self.scanner.anchors, rest);
        marks.contains(Marks::PROGRESS_WORD)
    }

    /// The first `length` bytes of `rest`.
    fn part(
        &mut self,
        (rest, length): (&[u8], usize),
        offset: usize,
        follows: Follows,
        is_whole_line: bool,
    ) -> Effects {
        let key = self.key(rest, follows, is_whole_line);
        let effects = self
            .take_known(key, offset, is_whole_line)
            .unwrap_or_else(|| {
                let raw = &*uncoloured(&rest[..length]);
                let (corpus, number, text) =
                    (self.scanner.corpus, self.out.newlines, &*self.text(raw));
                let alike = alike::key(raw, follows, || self.known.templates.key(rest));
                let part = Part {
                    key,
                    alike,
                    raw,
                    text,
                    message: None,
                    offset,
                    may_be_reading: true,
                    is_whole_line,
                };
                self.take(&part, |sifter| {
                    match follows == Follows::default() && sifter.is_only_a_row(rest) {
                        true => Choice::default(),
                        false => choose(corpus, text, follows, number, &mut sifter.out.calls),
                    }
                })
            });
        self.heed(effects);
        effects
    }

    fn text<'t>(&self, raw: &'t [u8]) -> Cow<'t, str> {
        self.margin.strip(clean(raw))
    }
}

/// Where the next line starts, if this one ends at `end`.
fn next_line(bytes: &[u8], end: usize) -> Option<usize> {
    match bytes[end..] {
        [b'\n', ..] => Some(end + 1),
        [b'\r', b'\n', ..] => Some(end + 2),
        _ => None,
    }
}

/// Of a long line on which a bar was drawn again and again, the last few states. Any other line stays whole.
fn last_drawn(raw: &[u8]) -> &[u8] {
    let Some(start) = raw.trim_ascii_end().len().checked_sub(MAX_TEXT) else {
        return raw;
    };
    memchr(b'\r', &raw[start..start + MAX_TEXT]).map_or(raw, |at| &raw[start + at..])
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_at_each(b'\n', bytes)
}

fn split_at_each(byte: u8, bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let mut start = 0;
    let ends = memchr_iter(byte, bytes).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
}

/// The lines of `bytes` from the last to the first, where a carriage return ends a line too.
fn parts_backwards(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(bytes);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = memrchr2(b'\r', b'\n', bytes);
        rest = end.map(|end| &bytes[..end]);
        Some(&bytes[end.map_or(0, |end| end + 1)..])
    })
}

fn clean(raw: &[u8]) -> Cow<'_, str> {
    if raw.len() > MAX_TEXT {
        let (head, tail) = (&raw[..MAX_TEXT / 2], &raw[raw.len() - MAX_TEXT / 2..]);
        // The cut may part a secret from the name that gives it away, so the words that it touches go too.
        let (head, tail) = (clean(head), clean(tail));
        let is_word = |c: char| c.is_ascii_graphic() && !matches!(c, '[' | '|');
        return format!(
            "{} … {}",
            head.trim_end_matches(is_word),
            tail.trim_start_matches(is_word)
        )
        .into();
    }
    match str::from_utf8(raw) {
        Ok(text) => plain(text),
        Err(_) => plain(&String::from_utf8_lossy(raw)).into_owned().into(),
    }
}
