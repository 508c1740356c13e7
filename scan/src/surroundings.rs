//! The ordinary lines that are kept because they come just before an error, a launch or the end of a log.
//! They show how far the work had got, whether it went on, and what was said last.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use triage_parser::progress::Progress;

use crate::Line;

/// How many of the latest lines of progress are looked at.
pub(crate) const PROGRESS_LINES: usize = 16;
/// How many of the latest lines of any kind are kept.
pub(crate) const LAST_LINES: usize = 5;
/// The time at which a log starts is looked for in so many lines.
pub(crate) const FIRST_LINES: u64 = 32;
/// Three different counts show that a series advances.
pub(crate) const LINES_OF_A_SERIES: usize = 3;

/// A line with its byte offset in the log, which orders the parts of one line too.
pub(crate) type Placed = (u64, Line);

/// A line that one chunk offers, with the reasons to keep it.
pub(crate) struct Offered {
    pub placed: Placed,
    pub is_progress: bool,
    pub is_among_last: bool,
}

/// The window as it was at a landmark. Errors that follow one another share it.
pub(crate) type Before = Arc<Window>;

/// The latest ordinary lines at one place in a log.
#[derive(Clone, Default)]
pub(crate) struct Window {
    /// Windows share these too, where no progress lies between them.
    progress: Arc<Latest<PROGRESS_LINES>>,
    last: Latest<LAST_LINES>,
}

/// The latest first.
#[derive(Clone)]
struct Latest<const N: usize>([Option<Arc<Placed>>; N]);

impl<const N: usize> Default for Latest<N> {
    fn default() -> Self {
        Self([const { None }; N])
    }
}

impl<const N: usize> Latest<N> {
    fn push(&mut self, line: Arc<Placed>) {
        self.0.rotate_right(1);
        self.0[0] = Some(line);
    }

    fn iter(&self) -> impl Iterator<Item = &Placed> {
        self.0.iter().map_while(Option::as_deref)
    }
}

impl Window {
    pub(crate) fn push(&mut self, offer: Offered) {
        let line = Arc::new(offer.placed);
        if offer.is_progress {
            Arc::make_mut(&mut self.progress).push(line.clone());
        }
        if offer.is_among_last {
            self.last.push(line);
        }
    }

    /// Its lines that stand behind `offset`.
    pub(crate) fn after(&self, offset: Option<u64>) -> impl Iterator<Item = &Placed> {
        let is_later = move |line: &&Placed| Some(line.0) > offset;
        let progress = self.progress.iter().take_while(is_later);
        progress.chain(self.last.iter().take_while(is_later))
    }
}

/// Of each window the last lines, and the last few of each series of progress, so that an upload's bar hides no step.
/// A line that several share is given once.
pub(crate) fn chosen(windows: &[Before]) -> Vec<&Placed> {
    let (mut chosen, mut parsed) = (Vec::new(), FxHashMap::default());
    for alike in windows.chunk_by(|a, b| Arc::ptr_eq(&a.progress, &b.progress)) {
        let mut seen: Vec<Progress> = Vec::new();
        for placed @ (_, Line { text, .. }) in alike[0].progress.iter() {
            let progress = *parsed.entry(text).or_insert_with(|| Progress::parse(text));
            let same = || seen.iter().filter(|other| other.series == progress.series);
            let is_repeat =
                progress.count.is_some() && same().any(|other| other.count == progress.count);
            if !is_repeat && same().count() < LINES_OF_A_SERIES {
                seen.push(progress);
                chosen.push(placed);
            }
        }
        chosen.extend(alike.iter().flat_map(|window| window.last.iter()));
    }
    let mut taken = FxHashSet::default();
    chosen.retain(|placed| taken.insert(std::ptr::from_ref(*placed)));
    chosen
}
