//! What is kept of one line. Warnings, frames and source lines come again, but for a collector's time, so the answer
//! is remembered. Once the first lines of their kinds are kept, such lines are only counted.

mod take;

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use rustc_hash::FxHashMap;
use triage_corpus::Corpus;

pub(super) use self::take::Part;
use super::{Sifted, Tallies, stamped};
use crate::{
    Line,
    calls::Init,
    fingerprint::{self, Columns, Digits},
    fold::{Kept, Kind},
    memo::Memo,
    select::{Choice, Follows},
};

const MAX_MEANINGS: usize = 1 << 15;
const MAX_BYTES: usize = 8 << 20;
/// After too few lines came again, none is remembered for so many chunks.
const REST: u32 = 128;

#[derive(Clone)]
struct Meaning {
    choice: Choice,
    /// The messages that tell how the job is set up, and where in the text each stands.
    readings: Box<[(Kind, Range<usize>)]>,
    inits: Box<[Init]>,
    /// As it would be kept. Most lines never come again, so it is stored when one does.
    text: Option<String>,
    /// Where the lines that it stands for differ.
    stamp: Option<Columns>,
    /// How often it was passed on.
    passed: u32,
}

/// All that counting a line touches, apart from its [`Meaning`] so that thousands fit in the cache.
#[derive(Clone, Copy, Default)]
struct Count {
    /// The first lines of all its kinds were passed on.
    is_settled: bool,
    /// It was met as a whole line, and its text is stored.
    is_whole_line: bool,
    shows_progress: bool,
    /// Each chunk has to be told of it.
    is_urgent: bool,
    effects: Effects,
    /// Since it was last passed on.
    times: u32,
    chunk: u32,
    offset: u32,
    number: u32,
}

impl Count {
    #[inline(always)]
    fn note(&mut self, chunk: u32, offset: usize, number: u32) {
        self.times += 1;
        (self.chunk, self.offset, self.number) = (chunk, offset as u32, number);
    }

    /// Whether to [note](Self::note) it is all that it takes.
    #[inline(always)]
    fn is_quiet(&self) -> bool {
        let Effects {
            goes_on,
            announces_warning,
            only_nccl,
            ..
        } = self.effects;
        let asks_for_more = self.is_urgent | self.shows_progress | goes_on | announces_warning;
        self.is_settled & self.is_whole_line & only_nccl & !asks_for_more & (self.times < u32::MAX)
    }
}

/// What a line does to the lines around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Effects {
    pub goes_on: bool,
    pub announces_warning: bool,
    pub only_nccl: bool,
    pub is_of_note: bool,
}

impl From<Choice> for Effects {
    fn from(choice: Choice) -> Self {
        Self {
            goes_on: choice.goes_on,
            announces_warning: choice.announces_warning,
            only_nccl: choice.only_nccl,
            is_of_note: choice.is_of_note(),
        }
    }
}

/// The last of the lines that were only counted, which may be of an earlier chunk.
pub(crate) struct Late {
    pub chunk: usize,
    pub is_reading: bool,
    pub kept: Kept,
}

/// Of one file.
#[derive(Clone)]
pub(super) struct Meanings {
    counts: Memo<Count>,
    /// By the numbers of their counts.
    all: Vec<Meaning>,
    /// Those that were counted in this chunk. The lines before a landmark are known only there.
    landmarks: Vec<usize>,
    bytes: usize,
    /// How many came again.
    stored: usize,
    /// What is left of a [`REST`].
    rest: u32,
    /// By the keys of [`super::alike`].
    alike: FxHashMap<u64, Choice>,
    /// Of lines that have a word of progress, whether they show any.
    progress: FxHashMap<u64, bool>,
    /// Of ordinary lines, whether they hold more than prefixes.
    has_text: FxHashMap<u64, bool>,
    level: Level,
}

impl Default for Meanings {
    fn default() -> Self {
        let (all, counts, landmarks, bytes, stored, rest, alike, progress) = Default::default();
        let level = Level::new();
        Self {
            all,
            counts,
            landmarks,
            bytes,
            stored,
            rest,
            alike,
            progress,
            has_text: FxHashMap::default(),
            level,
        }
    }
}

/// Lines that are hashed alike have the same meaning.
fn key(fingerprint: u64, follows: Follows) -> u64 {
    fingerprint ^ u64::from(follows.announced) << 63 ^ u64::from(follows.in_traceback) << 62
}

fn remembered(answers: &mut FxHashMap<u64, bool>, key: u64, ask: impl FnOnce() -> bool) -> bool {
    if answers.len() == MAX_MEANINGS {
        answers.clear();
    }
    *answers.entry(key).or_insert_with(ask)
}

impl Meanings {
    fn key(&self, part: &[u8], follows: Follows, digits: Digits) -> u64 {
        let (_, hash) = dispatch!(self.level, simd => fingerprint::of_part(simd, part, digits));
        key(hash, follows)
    }

    fn remember(&mut self, key: u64, count: Count, meaning: Meaning) {
        if self.counts.insert(key, count) {
            self.all.push(meaning);
        }
    }

    fn is_full(&self) -> bool {
        self.all.len() >= MAX_MEANINGS || self.bytes >= MAX_BYTES
    }

    /// That of the lines with this key of [`super::alike`], if one was parsed for all.
    pub(super) fn kind_of_alike(&self, key: u64) -> Option<Kind> {
        self.alike.get(&key)?.kind
    }

    /// [`Corpus::shows_progress`], for one part.
    pub(super) fn shows_progress(&mut self, corpus: &Corpus, part: &[u8]) -> bool {
        let key = self.key(part, Follows::default(), Digits::Count);
        remembered(&mut self.progress, key, || corpus.shows_progress(part))
    }

    /// [`triage_parser::has_text`], for one part.
    pub(super) fn has_text(&mut self, part: &str) -> bool {
        let key = self.key(part.as_bytes(), Follows::default(), Digits::Count);
        remembered(&mut self.has_text, key, || triage_parser::has_text(part))
    }

    /// Gives each line that was counted in this chunk the time of the last one.
    pub(super) fn restamp(&mut self, chunk: usize, bytes: &[u8]) {
        for number in 0..self.all.len() {
            let count = self.counts[number];
            if count.times > 0 && count.chunk as usize == chunk {
                self.all[number].restamp(&bytes[count.offset as usize..]);
            }
        }
    }

    /// Passes on the counts that `chunk` cannot do without, and makes room for the next.
    pub(super) fn end_chunk(&mut self, chunk: &mut Sifted) {
        for number in self.landmarks.drain(..) {
            for late in self.all[number].last_of(&mut self.counts[number]) {
                let kept = if late.is_reading {
                    &mut chunk.readings
                } else {
                    &mut chunk.lines
                };
                kept.keep_counted(late.kept);
            }
        }
        self.rest = self.rest.saturating_sub(1);
        if self.alike.len() >= MAX_MEANINGS {
            self.alike.clear();
        }
        if self.is_full() {
            let was_in_vain = self.stored < self.all.len() / 16;
            chunk.late = self.end_file();
            self.rest = if was_in_vain { REST } else { 0 };
        }
    }

    pub(super) fn forget_counts(&mut self) {
        (0..self.all.len()).for_each(|number| self.counts[number].times = 0);
    }

    pub(super) fn is_resting(&self) -> bool {
        self.rest > 0
    }

    /// Gives up all counts, and forgets the lines.
    pub(super) fn end_file(&mut self) -> Vec<Late> {
        self.alike.clear();
        (self.bytes, self.stored, self.rest) = (0, 0, 0);
        let mut late = Vec::new();
        for (meaning, mut count) in self.all.drain(..).zip(self.counts.drain()) {
            late.extend(meaning.last_of(&mut count));
        }
        late
    }
}

impl Meaning {
    /// The line and its readings, each with its kind and whether it is a reading.
    fn messages<'t>(&self, text: &'t str) -> impl Iterator<Item = (Kind, &'t str, bool)> {
        let line = self.choice.kind.map(|kind| (kind, text.trim_end(), false));
        // A line that only has the hash of another need not have its length.
        let reading = |(kind, range): &(Kind, Range<usize>)| {
            (*kind, text.get(range.clone()).unwrap_or_default(), true)
        };
        line.into_iter().chain(self.readings.iter().map(reading))
    }

    fn last_of(&self, count: &mut Count) -> impl Iterator<Item = Late> {
        let last = *count;
        count.times = 0;
        let text = self.text.as_deref().filter(|_| last.times > 0);
        let messages = text.into_iter().flat_map(|text| self.messages(text));
        messages.map(move |(kind, text, is_reading)| {
            let line = Line {
                number: last.number.into(),
                text: text.into(),
                count: last.times.into(),
            };
            let kept = Kept {
                kind,
                offset: last.offset.into(),
                line,
                before: None,
            };
            Late {
                chunk: last.chunk as usize,
                is_reading,
                kept,
            }
        })
    }

    fn restamp(&mut self, raw: &[u8]) {
        if let Some((text, columns)) = self.text.as_mut().zip(self.stamp) {
            stamped::restamp(text, columns, raw);
        }
    }

    fn is_landmark(&self) -> bool {
        self.choice.kind.is_some_and(|kind| kind.is_landmark)
    }

    /// Passes one line on whole. Returns whether the next ones need only be counted.
    fn pass_on(
        &self,
        text: &str,
        offset: usize,
        chunk: &mut Sifted,
        [lines, readings]: &Tallies,
    ) -> bool {
        let place = (offset as u64, chunk.newlines.into());
        let mut is_settled = true;
        for (kind, text, is_reading) in self.messages(text) {
            let is_past_the_first = if is_reading {
                chunk.readings.keep(kind, place, text, readings)
            } else {
                chunk.lines.keep(kind, place, text, lines)
            };
            is_settled &= is_past_the_first || self.passed >= kind.first;
        }
        is_settled
    }

    fn flag(&self, chunk: &mut Sifted, offset: usize) {
        chunk.damaged_lines += u64::from(self.choice.damaged);
        if self.choice.opens_stack {
            chunk.stack_openings.push((offset, chunk.newlines));
        }
    }
}
