//! In a storm, lines differ only in numbers that decide nothing about how they are kept. One is parsed for all.

use std::{hash::BuildHasher, ops::Range, sync::LazyLock};

use foldhash::fast::FixedState;
use memchr::{memchr_iter, memmem::Finder};

use crate::select::Follows;

/// A logger's time stands this near the start of its line.
const MAX_COLUMN: usize = 100;

static WARNING: LazyLock<Finder> = LazyLock::new(|| Finder::new("NCCL WARN "));

/// Equal for lines of one template that differ only in their seconds, and in the message of a WARN of NCCL's.
pub(super) fn key(line: &[u8], follows: Follows, template: impl FnOnce() -> u64) -> Option<u64> {
    let telling = &line[..WARNING.find(line).unwrap_or(line.len())];
    let first = seconds(telling).or((telling.len() < line.len()).then_some(0..0))?;
    // Behind a collector's time stands the logger's.
    let (before, rest) = (&telling[..first.start], &telling[first.end..]);
    let second = seconds(rest).unwrap_or_default();
    let around = (before, &rest[..second.start], &rest[second.end..]);
    Some(FixedState::default().hash_one((template(), follows, around)))
}

/// The `07.123` of the first `05:06:07.123`.
fn seconds(line: &[u8]) -> Option<Range<usize>> {
    let mut colons = memchr_iter(b':', &line[..line.len().min(MAX_COLUMN)]);
    let is_clock = |at: &usize| {
        matches!(
            line[*at..],
            [
                _,
                b'0'..=b'5',
                b'0'..=b'9',
                b':',
                b'0'..=b'5',
                b'0'..=b'9',
                b'.' | b',' | b']' | b' ',
                ..
            ]
        ) && matches!(
            line[..*at],
            [.., b' ' | b'T' | b'[', b'0'..=b'2', b'0'..=b'9']
        )
    };
    let start = colons.find(is_clock)? + ":06:".len();
    let fraction = match &line[start + 2..] {
        [b'.' | b',', rest @ ..] => {
            1 + rest.iter().take_while(|byte| byte.is_ascii_digit()).count()
        }
        _ => 0,
    };
    Some(start..start + 2 + fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_s_numbers_are_no_seconds() {
        assert_eq!(seconds(b"[W304 05:06:07.123 a.cpp:1]"), Some(12..18));
        assert_eq!(seconds(b"node-05:16:17 [0] NCCL WARN"), None);
    }
}
