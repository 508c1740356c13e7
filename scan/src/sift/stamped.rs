//! A collector puts an ever new time on each line, so none comes again letter for letter. The digits in the columns of
//! that time are left out of a line's fingerprint, and a remembered line gets them from the one that it stands for.

use std::ops::Range;

use triage_parser::clocks::collectors_time;

use super::lines;
use crate::fingerprint::Columns;

/// CRI leaves out the zeros at the end of a fraction, so it takes a few lines to see a whole one.
const SAMPLE: usize = 8;

/// Where the first lines of a chunk have a collector's time, if all have one.
pub(super) fn columns(chunk: &[u8]) -> Option<Columns> {
    // A bar's line may be as long as the chunk.
    time_in(chunk)?;
    let places: Option<Vec<_>> = lines(chunk.trim_ascii_end())
        .take(SAMPLE)
        .map(time_in)
        .collect();
    Columns::new(places?.into_iter().max_by_key(|place| place.len())?)
}

fn time_in(line: &[u8]) -> Option<Range<usize>> {
    let head = line[..line.len().min(Columns::MAX)].utf8_chunks().next()?;
    Some(collectors_time(head.valid())?.1)
}

/// Whether the digits in these columns of `raw` are all a collector's, and stand in the same place in its `text`.
pub(super) fn has_time_in(columns: Columns, raw: &[u8], text: &str) -> bool {
    let mut range = columns.range();
    let is_as_written = text
        .get(..range.end)
        .is_some_and(|head| head.is_ascii() && raw.starts_with(head.as_bytes()));
    is_as_written
        && time_in(text.as_bytes())
            .is_some_and(|time| range.all(|at| time.contains(&at) || !raw[at].is_ascii_digit()))
}

/// Gives `text` the time of `raw`, which is like it in all else.
pub(super) fn restamp(text: &mut String, columns: Columns, raw: &[u8]) {
    // A line that only has the hash of another need not have its shape.
    if let Some((old, new)) = text.get(columns.range()).zip(raw.get(columns.range()))
        && old.as_bytes() != new
        && new.is_ascii()
    {
        let mut bytes = std::mem::take(text).into_bytes();
        bytes[columns.range()].copy_from_slice(new);
        *text = String::from_utf8(bytes).expect("ASCII took the place of whole characters");
    }
}
