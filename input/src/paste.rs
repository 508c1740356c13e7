//! A log in the code fence of a message.

use std::io::Read;

use triage_scan::{Excerpt, Scanner};

use crate::stream::{Failure, Stream};

/// More than a bug report or a chat takes.
const MAX_PASTE: usize = 1 << 20;
/// How many lines may stand before the first fence, and after the last.
const MAX_PROSE: usize = 20;

fn is_fence(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"```")
}

pub(crate) fn may_start(head: &[u8]) -> bool {
    let lines = head.split(|byte| *byte == b'\n');
    memchr::memchr(b'`', head).is_some() && lines.take(MAX_PROSE).any(is_fence)
}

/// The words after the fence would look like output of a job that went on, so they count only if they show a fault.
pub(crate) fn scan(scanner: &Scanner, name: String, stream: Stream) -> Excerpt {
    let mut text = Vec::new();
    let failure = stream.take(MAX_PASTE as u64).read_to_end(&mut text).err();
    let whole = scanner.scan_text(
        name.clone(),
        text.as_slice().chain(Failure(failure)).chain(stream),
    );
    let lines: Vec<_> = text.split_inclusive(|byte| *byte == b'\n').collect();
    let Some(fence) = lines.iter().rposition(|line| is_fence(line)) else {
        return whole;
    };
    let mut after_fence = whole.lines.iter().filter(|line| line.number > fence as u64);
    let says_more = after_fence.any(|line| scanner.knows(&line.text));
    if text.len() == MAX_PASTE
        || whole.problem.is_some()
        || lines.len() - fence > MAX_PROSE
        || says_more
    {
        return whole;
    }
    scanner.scan_text(name, lines[..fence].concat().as_slice())
}
