//! Joins what the chunks yield, in their order, into one excerpt.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    Excerpt, Line,
    calls::Calls,
    fold::{Opening, Repeats},
    inspected::Inspections,
    mask_lines,
    sift::{Late, Sifted, readings, stacks::is_outside},
    stacks::{TOO_MANY, assemble::Assembler},
    steps::Steps,
    surroundings::{Before, FIRST_LINES, Offered, Placed, chosen},
    tail, thin,
};

#[derive(Default)]
pub(crate) struct Merger {
    waiting: BTreeMap<usize, Sifted>,
    /// The offset and the first line's number of each chunk that was merged.
    starts: Vec<(u64, u64)>,
    /// What the threads had only counted when they came to the end.
    pub late: Vec<Late>,
    offset: u64,
    newlines: u64,
    pub lines: Repeats,
    window: Before,
    first_with_a_time: Option<Placed>,
    pub calls: Calls,
    pub readings: Repeats,
    inspected: Inspections,
    steps: Steps,
    stacks: Assembler,
    excerpt: Excerpt,
}

impl Merger {
    pub(crate) fn add(&mut self, number: usize, sifted: Sifted) {
        self.waiting.insert(number, sifted);
        while let Some(chunk) = self.waiting.remove(&self.starts.len()) {
            let first_line = self.newlines + 1;
            self.starts.push((self.offset, first_line));
            for mut line in chunk.stacks {
                (line.number, line.offset) = (line.number + first_line, line.offset + self.offset);
                self.stacks.push(&line);
            }
            let place = |(offset, line): Placed| {
                (
                    self.offset + offset,
                    Line {
                        number: first_line + line.number,
                        ..line
                    },
                )
            };
            let first = chunk
                .first_with_a_time
                .map(place)
                .filter(|(_, line)| line.number <= FIRST_LINES);
            self.first_with_a_time = self.first_with_a_time.take().or(first);
            let mut offers = chunk.offers.into_iter().peekable();
            let mut advance = |window: &mut Before, end: u64| {
                while let Some(offer) = offers.next_if(|offer| offer.placed.0 < end) {
                    Arc::make_mut(window).push(Offered {
                        placed: place(offer.placed),
                        ..offer
                    });
                }
            };
            self.lines
                .append(chunk.lines, self.offset, first_line, |offset| {
                    advance(&mut self.window, offset);
                    self.window.clone()
                });
            advance(&mut self.window, u64::MAX);
            self.calls.append(chunk.calls, first_line);
            self.readings
                .append(chunk.readings, self.offset, first_line, |_| Arc::default());
            self.inspected.append(chunk.inspected, first_line);
            self.steps.append(chunk.steps, first_line);
            if let Some(line) = chunk.last_other_line {
                self.excerpt.last_other_line = first_line + u64::from(line);
            }
            self.excerpt.damaged_lines += chunk.damaged_lines;
            self.offset += chunk.bytes;
            self.newlines += u64::from(chunk.newlines);
            self.excerpt.line_count = self.newlines + u64::from(chunk.ends_mid_line);
            self.add_late(chunk.late);
        }
    }

    /// The number of the next chunk, unless a stack dump may go on in it.
    pub(crate) fn next_outside_dumps(&self) -> Option<usize> {
        (!self.stacks.reaches(self.newlines + 1)).then_some(self.starts.len())
    }

    fn add_late(&mut self, late: Vec<Late>) {
        for Late {
            chunk,
            is_reading,
            kept,
        } in late
        {
            let (offset, first_line) = self.starts[chunk];

            let all = if is_reading {
                &mut self.readings
            } else {
                &mut self.lines
            };
            all.push(kept.moved(offset, first_line));
        }
    }

    /// `sift_tail` gives all the lines of the log's [end](crate::tail).
    pub(crate) fn finish(mut self, large_job: u32, sift_tail: impl FnOnce() -> Sifted) -> Excerpt {
        let late = std::mem::take(&mut self.late);
        self.add_late(late);
        let (mut lines, mut ordinary) = (Vec::new(), vec![self.window]);
        let mut kept = self.lines.in_order();
        if tail::is_needed(&kept) {
            let end = sift_tail();
            let offset = self.offset.saturating_sub(end.bytes);
            let first_line = self.newlines - u64::from(end.newlines) + 1;
            let lines = end.lines.in_order().into_iter();
            tail::restore(&mut kept, lines.map(|line| line.moved(offset, first_line)));
        }
        let start_up = thin::thin(&mut kept, large_job);
        for kept in kept {
            // The steps of an attempt that was otherwise left out would pass for an attempt that never failed.
            let follows_a_gap = kept.opens_the_last(Opening::Launch);
            lines.push((kept.offset, kept.line));
            ordinary.extend(kept.before.filter(|_| !follows_a_gap));
        }
        ordinary.dedup_by(|a, b| Arc::ptr_eq(a, b));
        lines.extend(chosen(&ordinary).into_iter().cloned());
        lines.extend(self.first_with_a_time);
        let (stacks, headings, is_whole) = self.stacks.finish();
        lines.retain(is_outside(&stacks));
        lines.extend(headings);
        lines.sort_by_key(|(offset, line)| (line.number, *offset));
        lines.dedup_by(|(_, later), (_, first)| {
            later.number == first.number && later.text == first.text
        });
        let mut lines: Vec<_> = lines.into_iter().map(|(_, line)| line).collect();
        mask_lines(lines.iter_mut().map(|line| &mut line.text));
        let (readings, cut) = readings::finish(self.readings);
        // Counts of calls cannot be compared where some are missing.
        let damaged_lines = self.excerpt.damaged_lines + self.calls.dropped;
        Excerpt {
            lines,
            damaged_lines,
            calls: self.calls.finish(),
            readings,
            inspected: self.inspected.finish(),
            steps: self.steps.finish(),
            stacks,
            start_up,
            problem: (!is_whole).then(|| TOO_MANY.into()).or(cut),
            ..self.excerpt
        }
    }
}
