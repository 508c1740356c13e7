//! A thread starts all its lines with the same head, so the grammar reads each head once.

use std::{borrow::Cow, sync::LazyLock};

use memchr::memmem::Finder;
use triage_parser::{
    Shape, messages,
    nccl::{self, Level, Stamp, Writer},
    uncoloured,
};

use super::templates;
use crate::{calls::process_key, fingerprint, memo::Memo, select::writer_of};

pub(super) const MARKER: &str = "NCCL INFO ";
const MAX_HEAD: usize = 256;
const MAX_HEADS: usize = 1 << 15;

static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARKER));

/// What a line says up to the end of [`MARKER`]. Offsets are in that text without its colour.
#[derive(Clone, Copy)]
pub(super) struct Head {
    host: Option<(usize, usize)>,
    /// All but the host.
    writer: Writer<'static>,
    pub writer_key: u64,
    pub process_key: u64,
    pub template_key: u64,
    pub body: usize,
    pub length: usize,
    pub has_stamp: bool,
    has_colour: bool,
}

#[derive(Clone, Default)]
pub(super) struct Heads {
    known: Memo<Head>,
    scratch: Vec<u8>,
}

impl Heads {
    /// The head that `bytes` starts with, which most often has the length of the one before.
    #[inline(always)]
    pub(super) fn find<'b>(
        &mut self,
        bytes: &'b [u8],
        likely_length: usize,
    ) -> Option<(&'b [u8], &Head)> {
        let likely = bytes
            .get(..likely_length)
            .filter(|text| text.ends_with(MARKER.as_bytes()));
        let known = likely.and_then(|text| {
            let key = self.key(text);
            Some((text, self.known.find(key)?.0))
        });
        let (text, number) = known.or_else(|| self.search(bytes))?;
        Some((text, &self.known[number]))
    }

    #[inline(never)]
    fn search<'b>(&mut self, bytes: &'b [u8]) -> Option<(&'b [u8], usize)> {
        let text = &bytes[..FINDER.find(&bytes[..bytes.len().min(MAX_HEAD)])? + MARKER.len()];
        let key = self.key(text);
        if let Some((number, _)) = self.known.find(key) {
            return Some((text, number));
        }
        let head = Head::parse(text)?;
        if self.known.len() == MAX_HEADS {
            self.known.drain().for_each(drop);
        }
        self.known.insert(key, head);
        Some((text, self.known.len() - 1))
    }

    #[inline(always)]
    pub(super) fn key(&mut self, text: &[u8]) -> u64 {
        fingerprint::of_bytes(to_the_minute(text, &mut self.scratch))
    }
}

/// `head` with zeros for the seconds of a leading `2025-03-04T05:06:07.123`, or it would never repeat.
#[inline(always)]
fn to_the_minute<'a>(head: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let [
        b'2',
        _,
        _,
        _,
        b'-',
        _,
        _,
        b'-',
        _,
        _,
        _,
        _,
        _,
        b':',
        _,
        _,
        b':',
        seconds @ ..,
    ] = head.strip_prefix(b"[").unwrap_or(head)
    else {
        return head;
    };
    let fraction = match seconds {
        [b'0'..=b'5', b'0'..=b'9', b'.' | b',', fraction @ ..] => fraction,
        [b'0'..=b'5', b'0'..=b'9', b']', ..] => &[],
        _ => return head,
    };
    head.clone_into(scratch);
    scratch[head.len() - seconds.len()..][..2].fill(b'0');
    let digits = fraction
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    scratch[head.len() - fraction.len()..][..digits].fill(b'0');
    scratch
}

impl Head {
    /// `None` unless the head means the same whatever follows it.
    fn parse(raw: &[u8]) -> Option<Self> {
        let bytes = &*uncoloured(raw);
        let text = str::from_utf8(bytes)
            .ok()
            .filter(|text| text.ends_with(MARKER) && !bytes.iter().any(u8::is_ascii_control))?;
        let is_open = |open, close| text.rfind(open) > text.rfind(close);
        if text.trim_start().starts_with(['{', '"']) || is_open('[', ']') || is_open('(', ')') {
            return None;
        }
        let sample = [text, "x"].concat();
        let message = messages(&sample).next()?;
        let Shape::Nccl(nccl::Line {
            writer,
            level: Level::Info,
            message: "x",
            ..
        }) = message.shape
        else {
            return None;
        };
        let offset = |part: &str| part.as_ptr().addr() - sample.as_ptr().addr();
        (offset(message.body) + message.body.len() == sample.len()).then(|| Self {
            host: writer
                .host
                .map(|host| (offset(host), offset(host) + host.len())),
            writer: Writer {
                host: None,
                pid: writer.pid,
                thread: writer.thread,
                device: writer.device,
            },
            writer_key: writer_of(&message),
            process_key: process_key(writer),
            template_key: templates::head_key(bytes),
            body: offset(message.body),
            length: bytes.len(),
            has_colour: bytes.len() < raw.len(),
            has_stamp: Stamp::of_line(bytes).is_some(),
        })
    }

    /// `raw` starts with this head, and has no colour behind it.
    #[inline(always)]
    pub(super) fn uncoloured<'t>(&self, raw: &'t [u8]) -> Cow<'t, [u8]> {
        if self.has_colour {
            uncoloured(raw)
        } else {
            raw.into()
        }
    }

    /// `line` is without colour.
    pub(super) fn writer<'t>(&self, line: &'t str) -> Writer<'t> {
        Writer {
            host: self.host.map(|(start, end)| &line[start..end]),
            ..self.writer
        }
    }
}
