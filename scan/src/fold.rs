//! Keeps the first few and the last of lines that say the same, so that memory does not grow with the log.

use rustc_hash::FxHashMap;

use crate::{
    Line,
    summaries::{Blocks, InBlock},
    surroundings::Before,
};

/// Each limit is a pair: for messages, and for the structural lines whose number grows with the job.
/// How many different things one writer may say.
const KINDS_PER_WRITER: [u32; 2] = [2_000, 150_000];
/// How much memory the first lines of all kinds may take.
const BUDGET: [usize; 2] = [96 << 20, 2 << 30];
/// How much memory the ordinary lines before errors may take. Later errors are kept without any.
const SURROUNDINGS_BUDGET: usize = 32 << 20;
/// What a kept line costs besides its text.
const LINE_COST: usize = 200;
/// Past a limit, new kinds share so many places, which leaves about the latest so many of them.
const PLACES_PER_WRITER: u64 = 256;
const PLACES_PAST_BUDGET: u64 = 4096;
const MAX_TALLIED: usize = 1 << 15;

/// Lines of one kind have the same `key`.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub writer: u64,
    pub key: u64,
    /// How many of the first to keep, besides the last.
    pub first: u32,
    /// Its variety is bounded by the job's size, so it has higher limits.
    pub structural: bool,
    /// The ordinary lines before it are kept too.
    pub is_landmark: bool,
    pub opens: Option<Opening>,
    pub in_block: Option<InBlock>,
    pub routine: Option<crate::thin::Routine>,
}

/// What starts with a line.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Opening {
    Traceback,
    Launch,
}

pub(crate) struct Kept {
    pub kind: Kind,
    /// The byte offset in the log, which orders the parts of one line too.
    pub offset: u64,
    pub line: Line,
    /// The ordinary lines before a landmark.
    pub before: Option<Before>,
}

impl Kept {
    /// Whether it starts the last of so many that some were only counted.
    pub(crate) fn opens_the_last(&self, what: Opening) -> bool {
        self.kind.opens == Some(what) && self.line.count > 1
    }

    /// From its place in a chunk to its place in the log.
    pub(crate) fn moved(mut self, first_offset: u64, first_line: u64) -> Self {
        self.offset += first_offset;
        self.line.number += first_line;
        self
    }
}

#[derive(Default)]
pub(crate) struct Repeats {
    kept: Vec<Kept>,
    /// For each key, how many lines are kept and where the last one is.
    slots: FxHashMap<u64, (u32, usize)>,
    kinds: FxHashMap<(u64, bool), u32>,
    spent: [usize; 2],
    spent_on_surroundings: usize,
    /// The offset of the last ordinary line that was paid for.
    paid_up_to: Option<u64>,
    blocks: Blocks,
}

/// How many lines of each frequent kind a thread has passed on. Of a kind that has its first lines, a chunk need keep
/// only the last.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    passed: FxHashMap<u64, u32>,
    /// No line is folded.
    pub keeps_all: bool,
}

impl Tally {
    /// Of these kinds, the first are no longer needed.
    pub(crate) fn close(&mut self, keys: &[u64]) {
        self.passed.extend(keys.iter().map(|key| (*key, u32::MAX)));
    }

    pub(crate) fn add(&mut self, chunk: &Repeats) {
        if self.passed.len() > MAX_TALLIED {
            self.passed.clear();
        }
        for (key, (kept, _)) in chunk.slots.iter().filter(|(_, (kept, _))| *kept > 1) {
            let passed = self.passed.entry(*key).or_default();
            *passed = passed.saturating_add(*kept);
        }
    }
}

impl Repeats {
    /// Adds a line of a chunk, at its offset and number. Returns whether it was found to be past the first of its kind.
    pub(crate) fn keep(
        &mut self,
        kind: Kind,
        (offset, number): (u64, u64),
        text: &str,
        tally: &Tally,
    ) -> bool {
        let (kept, last) = self.slots.entry(kind.key).or_default();
        let is_past_the_first = || {
            tally
                .passed
                .get(&kind.key)
                .is_some_and(|passed| *passed >= kind.first)
        };
        let replaces_the_last =
            !tally.keeps_all && (*kept > kind.first || *kept > 0 && is_past_the_first());
        if replaces_the_last {
            let last = &mut self.kept[*last];
            (last.kind, last.offset, last.line.number) = (kind, offset, number);
            last.line.count += 1;
            if *last.line.text != *text {
                last.line.text = text.into();
            }
        } else {
            (*kept, *last) = (*kept + 1, self.kept.len());
            let line = Line {
                number,
                text: text.into(),
                count: 1,
            };
            self.kept.push(Kept {
                kind,
                offset,
                line,
                before: None,
            });
        }
        replaces_the_last
    }

    /// Adds to a chunk the last of some lines that are past the first of their kind.
    pub(crate) fn keep_counted(&mut self, last: Kept) {
        self.kept.push(last);
    }

    /// A line that is past the first of its kind may come after later ones.
    pub(crate) fn push(&mut self, mut new: Kept) {
        self.limit(&mut new);
        let (kept, last) = self.slots.entry(new.kind.key).or_default();
        if *kept > new.kind.first {
            let last = &mut self.kept[*last];
            let count = last.line.count + new.line.count;
            if new.offset >= last.offset {
                *last = new;
            }
            last.line.count = count;
        } else {
            (*kept, *last) = (*kept + 1, self.kept.len());
            self.kept.push(new);
        }
    }

    /// Adds a later chunk's lines, as if they had been pushed one by one.
    pub(crate) fn append(
        &mut self,
        chunk: Self,
        first_offset: u64,
        first_line: u64,
        mut lines_before: impl FnMut(u64) -> Before,
    ) {
        if self.kept.is_empty() {
            self.kept.reserve(chunk.kept.len());
            self.slots.reserve(chunk.slots.len());
        }
        let mut blocks = std::mem::take(&mut self.blocks);
        for mut new in chunk.in_order() {
            if new.kind.is_landmark && self.spent_on_surroundings < SURROUNDINGS_BUDGET {
                new.before = Some(lines_before(new.offset));
            }
            blocks.pass(new.moved(first_offset, first_line), |new| self.push(new));
        }
        self.blocks = blocks;
    }

    /// Only the first lines of a kind are charged, because only they get here whatever the size of a chunk.
    fn limit(
        &mut self,
        Kept {
            kind, line, before, ..
        }: &mut Kept,
    ) {
        let class = usize::from(kind.structural);
        let is_spent = self.spent[class] > BUDGET[class];
        let place = |base: u64, places: u64| Kind {
            key: base ^ ((kind.key >> 32) % places),
            first: 0,
            ..*kind
        };
        let kept = match self.slots.get_mut(&kind.key) {
            Some((kept, _)) if is_spent && *kept < kind.first => return *kept = u32::MAX,
            Some((kept, _)) => *kept,
            None if is_spent => return *kind = place(0, PLACES_PAST_BUDGET),
            None => {
                let kinds = self
                    .kinds
                    .entry((kind.writer, kind.structural))
                    .or_default();
                if *kinds == KINDS_PER_WRITER[class] {
                    return *kind = place(kind.writer, PLACES_PER_WRITER);
                }
                *kinds += 1;
                0
            }
        };
        if kept < kind.first {
            self.spent[class] += line.text.len() + LINE_COST;
            let paid_up_to = self.paid_up_to;
            for (offset, line) in before.iter().flat_map(|window| window.after(paid_up_to)) {
                self.spent_on_surroundings += line.text.len() + LINE_COST;
                self.paid_up_to = self.paid_up_to.max(Some(*offset));
            }
        }
    }

    /// The offsets of the landmarks, in their order.
    pub(crate) fn landmarks(&self) -> Vec<u64> {
        let landmarks = self.kept.iter().filter(|kept| kept.kind.is_landmark);
        let mut offsets: Vec<_> = landmarks.map(|kept| kept.offset).collect();
        offsets.sort_unstable();
        offsets
    }

    pub(crate) fn kept_of(&self, key: u64) -> u32 {
        self.slots.get(&key).map_or(0, |(kept, _)| *kept)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.spent
            .iter()
            .zip(BUDGET)
            .any(|(spent, budget)| *spent > budget)
    }

    pub(crate) fn in_order(mut self) -> Vec<Kept> {
        self.kept.extend(self.blocks.finish());
        if !self.kept.is_sorted_by_key(|kept| kept.offset) {
            self.kept.sort_by_cached_key(|kept| kept.offset);
        }
        self.kept
    }
}
