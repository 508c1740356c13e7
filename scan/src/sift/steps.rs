//! Finds the lines of progress that [`crate::steps`] samples.

use bytecount::count;
use memchr::memchr2;
use triage_parser::uncoloured;

use super::{MAX_TEXT, Sifter};
use crate::{
    anchors::{Marks, Templates},
    steps::{REACH, StepLine, next_mark},
};

impl Sifter<'_> {
    /// The first step within reach of each mark. `raw` starts at `first_offset` of the log.
    pub(super) fn step_lines(&mut self, raw: &[u8], first_offset: u64) -> Vec<StepLine> {
        let mut found = Vec::new();
        if !self.out.offers.iter().any(|offer| offer.is_progress) {
            return found;
        }
        let after_line = |at: usize| {
            memchr2(b'\n', b'\r', &raw[at..]).map_or(raw.len(), |length| at + length + 1)
        };
        let (mut at, mut counted, mut line) = (0, 0, 0);
        while at < raw.len() {
            let offset = first_offset + at as u64;
            let after_last = found.last().map_or(0, |last: &StepLine| last.offset + 1);
            let mark = next_mark(after_last.max((offset + 1).saturating_sub(REACH)));
            // Where the first part starts at or behind an offset of the log.
            let part_at =
                |offset: u64| after_line(((offset - first_offset - 1) as usize).min(raw.len()));
            if mark > offset {
                at = part_at(mark);
                continue;
            }
            let in_reach = &raw[..part_at(mark + REACH)];
            at = self.next_with_a_word(in_reach, at);
            if at < in_reach.len() {
                let end = after_line(at);
                if let Some(mut step) = self.step_line(&raw[at..end], first_offset + at as u64) {
                    line += count(&raw[std::mem::replace(&mut counted, at)..at], b'\n') as u64;
                    step.line = line;
                    found.push(step);
                }
                at = end;
            }
        }
        found
    }

    fn next_with_a_word(&mut self, bytes: &[u8], at: usize) -> usize {
        let (anchors, parts) = (&self.scanner.anchors, &mut Templates::parts(bytes));
        let templates = &mut self.known.templates;
        templates
            .find(anchors, (parts, at), Marks::PROGRESS_WORD, &mut Vec::new())
            .part
    }

    fn step_line(&self, raw: &[u8], offset: u64) -> Option<StepLine> {
        let plain = uncoloured(Some(raw).filter(|raw| raw.len() <= MAX_TEXT)?);
        if !self.scanner.corpus.shows_progress(&plain) {
            return None;
        }
        StepLine::parse(
            &self.text(self.margin.unwrapped(&plain).trim_ascii_end()),
            offset,
        )
    }
}
