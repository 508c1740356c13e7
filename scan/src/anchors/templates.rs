//! A job prints a few templates with ever new numbers, so each template is searched for the anchors once.

use fearless_simd::{Level, dispatch};

use memchr::memrchr;
use triage_corpus::Corpus;

use super::{Anchors, Marks, write_template};
use crate::{
    fingerprint::{self, Digits, Parts, Piece},
    table::Table,
};

const MAX_TEMPLATES: usize = 1 << 16;
/// Logs that have more are free text, whose lines seldom come again. So many stay in the processor's cache.
const TEMPLATES_OF_FREE_TEXT: usize = 1 << 13;

/// What one thread knows of the templates that it has met, in any file.
#[derive(Clone)]
pub(crate) struct Templates {
    marks: Table<{ u8::BITS }>,
    room: usize,
    scratch: Vec<u8>,
    ends: Vec<usize>,
    level: Level,
}

/// Where a search stopped.
pub(crate) struct Stop {
    /// The start of the part that it wanted, or the end of the text. A carriage return ends a part.
    pub part: usize,
    /// The start of that part's line, or the end of the text.
    pub line: usize,
    /// How many it passed.
    pub newlines: u32,
}

impl Templates {
    /// Tests have it remember none, to compare it with the plain way.
    pub(crate) fn new(remembers: bool) -> Self {
        Self {
            marks: Table::default(),
            room: if remembers { MAX_TEMPLATES } else { 0 },
            scratch: Vec::new(),
            ends: Vec::new(),
            level: Level::new(),
        }
    }

    /// What [`Self::find`] looks through.
    pub(crate) fn parts(bytes: &[u8]) -> Parts<'_> {
        Parts::new(bytes, Digits::Blurred)
    }

    /// Looks from `at` on for a part with a `wanted` mark. On the way, `progress` gets the ends of those with its words.
    pub(crate) fn find(
        &mut self,
        anchors: &Anchors,
        (parts, at): (&mut Parts, usize),
        wanted: Marks,
        progress: &mut Vec<usize>,
    ) -> Stop {
        let (bytes, mut part, mut newlines) = (parts.bytes, at, 0);
        while part < bytes.len() {
            let pieces = parts.from(part);
            self.ends.resize(self.ends.len().max(pieces.len()), 0);
            let (passed, noted, lines) = pass(&self.marks, pieces, bytes, wanted, &mut self.ends);
            progress.extend_from_slice(&self.ends[..noted]);
            newlines += lines;
            let Some(piece) = pieces.get(passed) else {
                part = pieces[passed - 1].end() + 1;
                continue;
            };
            let (start, end) = (piece.start(), piece.end());
            let known = self.known(piece.hash);
            let marks =
                known.unwrap_or_else(|| self.learn(anchors, piece.hash, &bytes[start..end]));
            if marks.intersects(wanted) {
                let line = match newlines {
                    0 => at,
                    _ if bytes[start - 1] == b'\n' => start,
                    _ => memrchr(b'\n', &bytes[..start]).map_or(at, |end| end + 1),
                };
                return Stop {
                    part: start,
                    line,
                    newlines,
                };
            }
            progress.extend(marks.contains(Marks::PROGRESS_WORD).then_some(end));
            newlines += u32::from(bytes.get(end) == Some(&b'\n'));
            part = end + 1;
        }
        Stop {
            part: bytes.len(),
            line: bytes.len(),
            newlines,
        }
    }

    /// Equal for the parts that fill one template.
    pub(crate) fn key(&self, part: &[u8]) -> u64 {
        self.length_and_key(part).1
    }

    fn length_and_key(&self, bytes: &[u8]) -> (usize, u64) {
        dispatch!(self.level, simd => fingerprint::of_part(simd, bytes, Digits::Blurred))
    }

    /// Of the first part of `bytes`. That is quicker where they go on past its end.
    pub(crate) fn marks(&mut self, anchors: &Anchors, bytes: &[u8]) -> Marks {
        let (length, key) = self.length_and_key(bytes);
        let known = self.known(key);
        known.unwrap_or_else(|| self.learn(anchors, key, &bytes[..length]))
    }

    /// Takes the mark of progress from the template of `part`, if no other digits would make it show any.
    pub(crate) fn doubt_progress(&mut self, corpus: &Corpus, part: &[u8]) {
        let key = self.key(part);
        let Some(mut marks) = self.known(key) else {
            return;
        };
        if marks.contains(Marks::DOUBTED) && !marks.contains(Marks::TRIED) {
            let template = write_template(part, &mut self.scratch).text();
            marks.set(
                Marks::PROGRESS_WORD,
                corpus.may_show_progress(template.trim_ascii_end()),
            );
            marks.insert(Marks::TRIED);
        }
        self.marks
            .insert(key, (marks | Marks::DOUBTED).bits().into());
    }

    #[inline(always)]
    fn known(&self, key: u64) -> Option<Marks> {
        Some(Marks::from_bits_retain(self.marks.get(key)? as u8))
    }

    #[inline(never)]
    fn learn(&mut self, anchors: &Anchors, key: u64, part: &[u8]) -> Marks {
        let marks = anchors.marks(part, &mut self.scratch);
        if self.marks.len() < self.room {
            self.marks.insert(key, marks.bits().into());
        } else if self.room > TEMPLATES_OF_FREE_TEXT {
            (self.marks, self.room) = (Table::default(), TEMPLATES_OF_FREE_TEXT);
        } else {
            self.marks.clear();
        }
        marks
    }
}

/// Goes over the pieces that are known at a glance not to be `wanted`, which is most of the work on most logs. Returns
/// how many they are, how many `ends` it noted for a word of progress, and how many lines they end.
#[inline(never)]
fn pass(
    known: &Table<{ u8::BITS }>,
    pieces: &[Piece],
    bytes: &[u8],
    wanted: Marks,
    ends: &mut [usize],
) -> (usize, usize, u32) {
    let stops = u64::from(wanted.bits()) | u64::MAX << u8::BITS;
    let (mut noted, mut newlines) = (0, 0);
    let stop = pieces.iter().position(|piece| {
        let marks = known.at_home(piece.hash);
        let (0, Some(last)) = (marks & stops, bytes.get(piece.end())) else {
            return true;
        };
        // Every end is written down, and most are written over. A branch would often be guessed wrong.
        ends[noted] = piece.end();
        noted += usize::from(marks as u8 & Marks::PROGRESS_WORD.bits() != 0);
        newlines += u32::from(*last == b'\n');
        false
    });
    (stop.unwrap_or(pieces.len()), noted, newlines)
}
