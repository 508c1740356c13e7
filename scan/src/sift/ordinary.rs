//! Picks, from the stretches of a chunk in which nothing was kept, the few lines that a [`Window`] may need.
//!
//! [`Window`]: crate::surroundings::Window

use std::ops::Range;

use bytecount::count;
use memchr::{memrchr, memrchr2};
use triage_parser::Time;

use super::{Sifter, lines, parts_backwards};
use crate::{
    Line,
    surroundings::{FIRST_LINES, LAST_LINES, LINES_OF_A_SERIES, Offered, PROGRESS_LINES, Placed},
};

/// How many more lines of each kind the next landmark needs.
#[derive(Clone, Copy)]
struct Needs {
    progress: usize,
    last: usize,
}

const ALL: Needs = Needs {
    progress: PROGRESS_LINES,
    last: LAST_LINES,
};

impl Sifter<'_> {
    /// The lines before each landmark and before the chunk's end, in their order.
    pub(super) fn offers(&mut self, bytes: &[u8]) -> Vec<Offered> {
        let (mut offers, mut needs) = (Vec::new(), ALL);
        let mut landmarks = self.out.lines.landmarks();
        for index in (0..self.dull.len()).rev() {
            let (range, last_line) = self.dull[index].clone();
            while landmarks
                .pop_if(|offset| *offset > range.start as u64)
                .is_some()
            {
                needs = ALL;
            }
            if needs.last == 0 && needs.progress == 0 {
                continue;
            }
            let has_word = self.last_progress_up_to(range.end) > Some(range.start);
            // A record's escapes may hide a word.
            let may_jump = self.scanner.tuned && bytes[range.start] != b'{';
            if needs.last == 0 && may_jump && !has_word {
                continue;
            }
            self.offer_from(
                bytes,
                (&range, last_line),
                may_jump,
                &mut needs,
                &mut offers,
            );
        }
        offers.reverse();
        offers
    }

    /// Where the last part ends that may show progress. Later ones are forgotten, since the chunk is read backwards.
    fn last_progress_up_to(&mut self, end: usize) -> Option<usize> {
        while self.progress.pop_if(|later| *later > end).is_some() {}
        self.progress.last().copied()
    }

    /// Reads one stretch backwards, until nothing more is needed.
    fn offer_from(
        &mut self,
        bytes: &[u8],
        (range, last_line): (&Range<usize>, u32),
        may_jump: bool,
        needs: &mut Needs,
        offers: &mut Vec<Offered>,
    ) {
        let (corpus, stretch) = (self.scanner.corpus, &bytes[range.clone()]);
        let (mut end, mut number) = (stretch.len(), u64::from(last_line));
        // A bar is redrawn within one line, of which the last few states are enough.
        let (mut redraws, mut has_text, mut line_start) = (0, false, None);
        while end > 0 && (needs.last > 0 || needs.progress > 0) {
            if may_jump && redraws < LINES_OF_A_SERIES && (needs.last == 0 || has_text) {
                // The lines before this one are still needed among the last.
                let floor = if needs.last == 0 {
                    0
                } else {
                    *line_start.get_or_insert_with(|| {
                        memrchr(b'\n', &stretch[..end]).map_or(0, |at| at + 1)
                    })
                };
                let word = self
                    .last_progress_up_to(range.start + end)
                    .map_or(0, |end| end.saturating_sub(range.start));
                let part_end = word.max(floor);
                if part_end == 0 {
                    return;
                }
                let newlines = count(&stretch[part_end..end], b'\n') as u64;
                if newlines > 0 {
                    (number, redraws, has_text) = (number.saturating_sub(newlines), 0, false);
                }
                end = part_end;
            }
            let start = match redraws {
                LINES_OF_A_SERIES => memrchr(b'\n', &stretch[..end]),
                _ => memrchr2(b'\n', b'\r', &stretch[..end]),
            };
            let start = start.map_or(0, |at| at + 1);
            let record = self.margin.unwrapped(if redraws < LINES_OF_A_SERIES {
                &stretch[start..end]
            } else {
                &[]
            });
            let wanted = needs.progress;
            let has_word = self.last_progress_up_to(range.start + end) == Some(range.start + end);
            let may_have_word = has_word || !may_jump;
            for part in parts_backwards(&record).map(<[u8]>::trim_ascii_end) {
                let may_be_progress = needs.progress > 0
                    && may_have_word
                    && self.known.meanings.shows_progress(corpus, part);
                if part.is_empty() || !may_be_progress && (needs.last == 0 || has_text) {
                    continue;
                }
                let text = self.text(part);
                let is_progress = may_be_progress
                    && (self.margin.is_empty() || corpus.shows_progress(text.as_bytes()));
                let is_among_last =
                    needs.last > 0 && !has_text && self.known.meanings.has_text(&text);
                (redraws, has_text) = (
                    redraws + usize::from(is_progress),
                    has_text || is_among_last,
                );
                needs.progress -= usize::from(is_progress);
                needs.last -= usize::from(is_among_last);
                if is_progress || is_among_last {
                    // The parts of one record stay in their order.
                    let within = part.as_ptr().addr() - record.as_ptr().addr();
                    let placed = (
                        (range.start + (start + within).min(end - 1).max(start)) as u64,
                        Line {
                            number,
                            text: text.into(),
                            count: 1,
                        },
                    );
                    offers.push(Offered {
                        placed,
                        is_progress,
                        is_among_last,
                    });
                }
                if redraws == LINES_OF_A_SERIES {
                    break;
                }
            }
            let was_in_vain =
                has_word && needs.last == 0 && needs.progress == wanted && !record.is_empty();
            // Within a short log, to doubt would cost more than it saves.
            if was_in_vain && may_jump && self.known.newlines > 0 && self.margin.is_empty() {
                self.known
                    .templates
                    .doubt_progress(corpus, &stretch[start..end]);
            }
            end = start.saturating_sub(1);
            if start > 0 && stretch[end] == b'\n' {
                (number, redraws, has_text, line_start) =
                    (number.saturating_sub(1), 0, false, None);
            }
        }
    }

    /// The first ordinary line with a time, if it is among the chunk's first.
    pub(super) fn first_with_a_time(&self, bytes: &[u8]) -> Option<Placed> {
        let mut ends = memchr::memchr_iter(b'\n', bytes).map(|at| at + 1);
        let head = &bytes[..ends.nth(FIRST_LINES as usize - 1).unwrap_or(bytes.len())];
        let stretches = self
            .dull
            .iter()
            .map_while(|(range, _)| head.get(range.start..range.end.min(head.len())));
        stretches.flat_map(lines).find_map(|raw| {
            let record = self.margin.unwrapped(raw);
            let text = self.text(
                record
                    .split(|byte| matches!(byte, b'\r' | b'\n'))
                    .next()?
                    .trim_ascii_end(),
            );
            Time::find(&text)?;
            let offset = raw.as_ptr().addr() - bytes.as_ptr().addr();
            let number = count(&bytes[..offset], b'\n') as u64;
            Some((
                offset as u64,
                Line {
                    number,
                    text: text.into(),
                    count: 1,
                },
            ))
        })
    }
}
