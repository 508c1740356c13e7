//! Docker's own records are the commonest wrapping of a large log. Its chunks are unwrapped whole, so that their lines
//! are then read like those of the job's own output.

use memchr::memchr_iter;
use wide::u8x32;

use super::lines;

const START: &[u8] = br#"{"log":""#;
const STREAMS: [&[u8]; 2] = [
    br#"","stream":"stdout","time":""#,
    br#"","stream":"stderr","time":""#,
];

/// Whether a log that starts with `head` is Docker's. Its first line may have lost its start.
pub(crate) fn is_start(head: &[u8]) -> bool {
    lines(head).take(2).any(|line| line.starts_with(START))
}

/// `chunk` with the same number of lines. Any other line, and a record of several, stays as it is.
pub(super) fn unwrapped(chunk: &[u8]) -> Vec<u8> {
    let (mut lines, mut start) = (Vec::with_capacity(chunk.len()), 0);
    for end in memchr_iter(b'\n', chunk) {
        push_text(&chunk[start..end], &mut lines);
        lines.push(b'\n');
        start = end + 1;
    }
    push_text(&chunk[start..], &mut lines);
    lines
}

#[inline(always)]
fn push_text(record: &[u8], lines: &mut Vec<u8>) {
    let length = lines.len();
    let members = record
        .strip_prefix(START)
        .filter(|_| record.ends_with(b"\"}"));
    let rest = members.and_then(|members| unescape(members, lines));
    if !rest.is_some_and(|rest| STREAMS.iter().any(|stream| rest.starts_with(stream))) {
        lines.truncate(length);
        lines.extend_from_slice(record);
    }
}

/// Adds the one line that a string holds, and returns the rest from its closing quote. To have a JSON library make a
/// string of each takes several times as long.
fn unescape<'r>(mut rest: &'r [u8], text: &mut Vec<u8>) -> Option<&'r [u8]> {
    loop {
        let (character, length) = match *rest {
            [b'"', ..] => return Some(rest),
            [b'\\', b'n', b'"', ..] => return Some(&rest[2..]),
            [b'\\', b'u', ..] => unicode(rest)?,
            [b'\\', b'r', ..] => ('\r', 2),
            [b'\\', b't', ..] => ('\t', 2),
            [b'\\', b'b', ..] => ('\x08', 2),
            [b'\\', b'f', ..] => ('\x0c', 2),
            [b'\\', sign @ (b'\\' | b'"' | b'/'), ..] => (sign.into(), 2),
            [b'\\', ..] => return None,
            _ => {
                rest = copy_run(rest, text)?;
                continue;
            }
        };
        let mut bytes = [0; 4];
        let end = text.len() + character.encode_utf8(&mut bytes).len();
        text.extend_from_slice(&bytes);
        text.truncate(end);
        rest = &rest[length..];
    }
}

/// Adds the bytes before the next escape or quote, and returns the rest. The record's time fills the last block.
#[inline(always)]
fn copy_run<'r>(mut rest: &'r [u8], text: &mut Vec<u8>) -> Option<&'r [u8]> {
    loop {
        let (block, after) = rest.split_first_chunk()?;
        let has = |byte| u8x32::from(*block).simd_eq(u8x32::splat(byte));
        let (ends, start) = ((has(b'\\') | has(b'"')).to_bitmask(), text.len());
        text.extend_from_slice(block);
        if ends != 0 {
            let run = ends.trailing_zeros() as usize;
            text.truncate(start + run);
            return Some(&rest[run..]);
        }
        rest = after;
    }
}

/// The character of the one or two `\uXXXX` at the start, and their length.
#[inline(always)]
fn unicode(escapes: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = escapes.get(at..at + 6)?.strip_prefix(br"\u")?;
        let push =
            |unit: u16, digit: &u8| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16);
        digits.iter().try_fold(0, push)
    };
    let first = unit(0)?;
    match char::from_u32(first.into()) {
        Some('\n') => None,
        Some(character) => Some((character, 6)),
        None => Some((char::decode_utf16([first, unit(6)?]).next()?.ok()?, 12)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    const PIECES: &[&str] = &[
        "step 5",
        "a run that is longer than one block",
        " ",
        "}",
        "█",
        "\"",
        "\\",
        "n",
        "u",
        r"\n",
        r"\r",
        r"\t",
        r"\b",
        r"\f",
        r"\\",
        r#"\""#,
        r"\/",
        r"\u001b",
        r"\u2588",
        r"\ud83d",
        r"\uDE00",
        "00e9",
    ];

    proptest! {
        #[test]
        fn a_record_of_one_line_is_unwrapped_as_the_library_reads_it(pieces in vec(select(PIECES), 0..6)) {
            let string = format!("\"{}\"", pieces.concat());
            let record = format!(r#"{{"log":{string},"stream":"stderr","time":"2026-03-04T05:06:07.1Z"}}"#);
            let text = serde_json::from_str::<String>(&string).ok();
            let text = text.as_deref().map(|text| text.strip_suffix('\n').unwrap_or(text));
            let line = text.filter(|text| !text.contains('\n')).unwrap_or(&record);
            prop_assert_eq!(unwrapped(format!("{record}\n{record}").as_bytes()), format!("{line}\n{line}").into_bytes());
        }
    }

    #[test]
    fn a_usual_record_is_unwrapped() {
        let record = br#"{"log":"a \u003c b\n","stream":"stdout","time":"2026-03-04T05:06:07Z"}"#;
        assert_eq!(*unwrapped(&[record, &b"\n"[..]].concat()), *b"a < b\n");
    }

    #[test]
    fn a_line_feed_in_any_spelling_leaves_the_record_whole() {
        let record = br#"{"log":"a\u000ab\n","stream":"stdout","time":"2026-03-04T05:06:07Z"}"#;
        assert_eq!(unwrapped(record), record);
    }
}
