//! NCCL's and RCCL's lines: the header here, the messages in the submodules.

mod call;
mod event;
mod network;
mod stamp;
mod usual;
mod version;

use std::sync::LazyLock;

pub use call::{Call, Operation};
pub use event::{Bond, Comm, CommPhase, Event, Packed, Trace, Transport, meeting, pci_device};
use memchr::memmem::Finder;
pub use network::{Hca, Interface, ip_address};
pub use stamp::Stamp;
pub use usual::UsualCall;
pub use version::Version;

use crate::grammar::{around, find};

/// The word after `NCCL` in a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// WARN, which is how NCCL reports errors too.
    Warn,
    /// ATTN lines.
    Attention,
    /// INFO, the only level that has events.
    Info,
    /// TRACE, CALL and DIAG lines.
    Detail,
}

/// `HOST:PID:TID [DEV]`, any part of which a user may have cut off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Writer<'a> {
    /// As NCCL prints it, without a domain.
    pub host: Option<&'a str>,
    /// In the process's own namespace.
    pub pid: Option<u32>,
    /// The kernel's id of the thread.
    pub thread: Option<u32>,
    /// The thread's current CUDA device. Background threads may show 0.
    pub device: Option<u32>,
}

/// One line of NCCL's log.
#[derive(Clone, Debug, PartialEq)]
pub struct Line<'a> {
    /// Who printed it.
    pub writer: Writer<'a>,
    /// How grave NCCL takes it to be.
    pub level: Level,
    /// The source file of a WARN, or a function's name if a plugin wrote it.
    pub file: Option<&'a str>,
    /// What follows the level, trimmed.
    pub message: &'a str,
}

static MARKER: LazyLock<Finder> = LazyLock::new(|| Finder::new("NCCL "));

const LEVELS: [(&str, Level); 6] = [
    ("INFO", Level::Info),
    ("WARN", Level::Warn),
    ("ATTN", Level::Attention),
    ("TRACE", Level::Detail),
    ("CALL", Level::Detail),
    ("DIAG", Level::Detail),
];

/// Each `NCCL LEVEL` in `text`: where it starts, its level and where its message starts.
pub(crate) fn markers(text: &str) -> impl Iterator<Item = (usize, Level, usize)> {
    let mut end = 0;
    MARKER.find_iter(text.as_bytes()).filter_map(move |at| {
        let (name, level) = LEVELS
            .iter()
            .find(|(name, _)| text[at + 5..].starts_with(name))
            // In `WARNCCL`, one letter ends a level and starts a marker.
            .filter(|_| at >= end)?;
        end = at + 5 + name.len();
        Some((at, *level, end))
    })
}

impl<'a> Line<'a> {
    /// None unless `text` has NCCL's marker, or is known as NCCL's without one, as its banner is.
    pub fn parse(text: &'a str) -> Option<Self> {
        let Some((at, level, end)) = markers(text).next() else {
            return Self::banner(text).or_else(|| Self::unmarked(text));
        };
        let (_, writer, file) = header(&text[..at], level);
        Some(Self {
            writer,
            level,
            file,
            message: text[end..].trim(),
        })
    }

    /// The bare version line.
    fn banner(text: &'a str) -> Option<Self> {
        let at = find(text, "CCL version ")?.checked_sub(1)?;
        let message = text
            .get(at..)
            .filter(|rest| rest.contains(['+', '-']) || at == 0)?;
        let alone = !text[..at].ends_with(", ");
        (alone && matches!(Event::parse(message)?, Event::Version(_))).then_some(Self {
            writer: Writer::default(),
            level: Level::Info,
            file: None,
            message,
        })
    }

    /// NCCL 2.2 and some forks print the same header with another tag, or none.
    fn unmarked(text: &'a str) -> Option<Self> {
        [(" WARN ", Level::Warn), (" INFO ", Level::Info)]
            .into_iter()
            .find_map(|(marker, level)| {
                let (before, message) = around(text, marker)?;
                let (_, writer, file) = header(before, level);
                writer.thread.and(writer.device).map(|_| Self {
                    writer,
                    level,
                    file,
                    message: message.trim(),
                })
            })
    }

    /// What the message says, if it is an INFO message of a known form.
    pub fn event(&self) -> Option<Event<'a>> {
        (self.level == Level::Info)
            .then(|| Event::parse(self.message))
            .flatten()
    }
}

/// Where a NCCL line starts that is not at the start of `text`.
pub(crate) fn glued_start(text: &str) -> Option<usize> {
    let mut from = 0;
    for (at, level, end) in markers(text) {
        let (start, writer, _) = header(&text[from..at], level);
        if from > 0 || start > 0 && writer.pid.is_some() {
            return Some(from + start);
        }
        from = end;
    }
    None
}

/// Reads the header backwards from the marker, because anything may stand in front of it. Also returns its start.
fn header(before: &str, level: Level) -> (usize, Writer<'_>, Option<&str>) {
    let mut rest = before.trim_end_matches(' ');
    let (mut writer, mut file) = (Writer::default(), None);
    if level != Level::Info {
        if rest.ends_with(')') {
            rest = rest.rsplit_once(" (").map_or(rest, |(rest, _)| rest);
        }
        let (front, place) = rest.rsplit_once(' ').unwrap_or(("", rest));
        if let Some((name, _)) = place
            .split_once(':')
            .filter(|(_, line)| line.parse::<u32>().is_ok())
            && (level != Level::Detail || front.ends_with(|c: char| c.is_ascii_digit()))
        {
            file = Some(name);
            rest = front
                .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
                .trim_end_matches(' ');
        }
    }
    if let Some(inside) = rest.strip_suffix(']')
        && let Some(open) = inside.bytes().rposition(|byte| byte == b'[')
    {
        writer.device = inside[open + 1..].parse().ok();
        rest = before_last(&inside[..open], |byte| byte == b' ');
    }
    if let Some((front, thread)) = number_after_colon(rest)
        && let Some((front, pid)) = number_after_colon(front)
    {
        rest = before_last(front, |byte| {
            byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
        });
        writer.host = Some(&front[rest.len()..]).filter(|host| !host.is_empty());
        (writer.pid, writer.thread) = (Some(pid), Some(thread));
    }
    (rest.len(), writer, file)
}

/// `text` without the ASCII bytes at its end that belong. It is quicker than decoding them.
fn before_last(text: &str, belongs: impl Fn(u8) -> bool) -> &str {
    &text[..text
        .bytes()
        .rposition(|byte| !belongs(byte))
        .map_or(0, |at| at + 1)]
}

fn number_after_colon(text: &str) -> Option<(&str, u32)> {
    let front = before_last(text, |byte| byte.is_ascii_digit());
    Some((front.strip_suffix(':')?, text[front.len()..].parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_header_shape_gives_its_writer() {
        for (text, level, file) in [
            ("n-1:7:8 [2] NCCL INFO x", Level::Info, None),
            (
                "n-1:7:8 [2] misc/socket.cc:43 NCCL WARN x",
                Level::Warn,
                Some("misc/socket.cc"),
            ),
            (
                "12:00:01.5|n-1:7:8 [2] os/linux.cc:289 (check) NCCL WARN x",
                Level::Warn,
                Some("os/linux.cc"),
            ),
            (
                "n-1:7:8 [2] plugin/net.cc:229 (init) NCCL ATTN x",
                Level::Attention,
                Some("plugin/net.cc"),
            ),
            (
                "n-1:7:8 [2] 635.27 ofi_init:1395 NCCL TRACE x",
                Level::Detail,
                Some("ofi_init"),
            ),
            (
                "n-1:7:8 [2] include/shm.h:46 WARN x",
                Level::Warn,
                Some("include/shm.h"),
            ),
        ] {
            let writer = Writer {
                host: Some("n-1"),
                pid: Some(7),
                thread: Some(8),
                device: Some(2),
            };
            assert_eq!(
                Line::parse(text),
                Some(Line {
                    writer,
                    level,
                    file,
                    message: "x"
                }),
                "{text}"
            );
        }
        assert_eq!(
            Line::parse("n-1:7:8 NCCL CALL ncclGroupEnd()")
                .unwrap()
                .writer
                .pid,
            Some(7)
        );
    }

    #[test]
    fn a_stripped_header_leaves_the_writer_unknown() {
        let line = Line::parse("[0] misc/socket.cc:456 NCCL WARN x").unwrap();
        assert_eq!(
            line.writer,
            Writer {
                device: Some(0),
                ..Writer::default()
            }
        );
        assert_eq!(
            Line::parse("NCCL INFO x").unwrap().writer,
            Writer::default()
        );
    }

    #[test]
    fn a_version_in_an_exception_is_no_banner() {
        assert!(Line::parse("RCCL version 2.13.4+hip5.4").is_some());
        assert!(
            Line::parse(
                "RuntimeError: NCCL error in: a.cpp:1, internal error, NCCL version 2.14.3"
            )
            .is_none()
        );
    }
}
