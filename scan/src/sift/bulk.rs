//! The tuned path for the INFO lines that fill a verbose log. A thread starts all its lines with the same head, so the
//! grammar reads each head once. Any line with a surprise in it is left to the general path.

mod templates;

use std::{borrow::Cow, ops::Range, rc::Rc, sync::LazyLock};

use memchr::memmem::Finder;
use rustc_hash::FxHashMap;
use triage_parser::{
    Message, Prefix, Shape, is_interrupted, messages,
    nccl::{self, Level, UsualCall, Writer},
    plain,
};

use self::templates::{Template, Templates};
use super::{MAX_TEXT, Sifter};
use crate::{
    calls::process_key,
    select::{choose_nccl, writer_of},
};

const MARKER: &str = "NCCL INFO ";
const MAX_HEAD: usize = 256;
/// Heads with a time in them never repeat.
const MAX_HEADS: usize = 1 << 15;

static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARKER));

/// What a line says up to the end of [`MARKER`]. Ranges and offsets are in that text.
struct Head {
    host: Option<Range<usize>>,
    /// All but the host.
    writer: Writer<'static>,
    writer_key: u64,
    process_key: u64,
    template_key: u64,
    body: usize,
}

/// What a thread has learned from earlier lines. It changes only the speed.
#[derive(Default)]
pub(crate) struct Known {
    heads: Heads,
    templates: Templates,
}

#[derive(Default)]
struct Heads(FxHashMap<Box<[u8]>, Rc<Head>>);

impl Heads {
    /// The head that `bytes` starts with, which most often has the length of the one before.
    fn find<'b>(&mut self, bytes: &'b [u8], likely_length: usize) -> Option<(&'b [u8], Rc<Head>)> {
        if let Some(text) = bytes.get(..likely_length).filter(|text| text.ends_with(MARKER.as_bytes()))
            && let Some(head) = self.0.get(text)
        {
            return Some((text, head.clone()));
        }
        let text = &bytes[..FINDER.find(&bytes[..bytes.len().min(MAX_HEAD)])? + MARKER.len()];
        if let Some(head) = self.0.get(text) {
            return Some((text, head.clone()));
        }
        let head = Rc::new(Head::parse(text)?);
        if self.0.len() == MAX_HEADS {
            self.0.clear();
        }
        self.0.insert(text.into(), head.clone());
        Some((text, head))
    }
}

impl Head {
    /// `None` unless the head means the same whatever follows it.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok().filter(|_| !bytes.iter().any(u8::is_ascii_control))?;
        let is_open = |open, close| text.rfind(open) > text.rfind(close);
        if text.trim_start().starts_with(['{', '"']) || is_open('[', ']') || is_open('(', ')') {
            return None;
        }
        let sample = [text, "x"].concat();
        let message = messages(&sample).next()?;
        let Shape::Nccl(nccl::Line { writer, level: Level::Info, message: "x", .. }) = message.shape else {
            return None;
        };
        let offset = |part: &str| part.as_ptr().addr() - sample.as_ptr().addr();
        (offset(message.body) + message.body.len() == sample.len()).then(|| Self {
            host: writer.host.map(|host| offset(host)..offset(host) + host.len()),
            writer: Writer { host: None, pid: writer.pid, thread: writer.thread, device: writer.device },
            writer_key: writer_of(&message),
            process_key: process_key(writer),
            template_key: templates::head_key(bytes),
            body: offset(message.body),
        })
    }

    fn writer<'t>(&self, line: &'t str) -> Writer<'t> {
        Writer { host: self.host.clone().map(|host| &line[host]), ..self.writer }
    }
}

impl Sifter<'_> {
    /// Reads the lines from `at` on for as long as they are plain INFO lines, and returns where it stopped.
    pub(super) fn bulk(&mut self, bytes: &[u8], mut at: usize) -> usize {
        let mut head_length = 0;
        while let Some((text, head)) = self.known.heads.find(&bytes[at..], head_length) {
            head_length = text.len();
            loop {
                let rest = &bytes[at..];
                let read = self.call(rest, text.len(), &head).or_else(|| self.info(rest, text.len(), &head, at));
                let Some(length) = read else { return at };
                at += length;
                self.out.newlines += 1;
                (self.follow, self.announced) = (self.follow.saturating_sub(1), false);
                if !bytes[at..].starts_with(text) {
                    break;
                }
            }
        }
        at
    }

    fn call(&mut self, bytes: &[u8], start: usize, head: &Head) -> Option<usize> {
        let UsualCall { call, comm, size, length } = UsualCall::parse(&bytes[start..])?;
        let next = next_line(bytes, start + length)?;
        let writer = || head.writer(str::from_utf8(&bytes[..start]).expect("a head is text"));
        self.out.calls.push_known(head.process_key, writer, comm, Some(size), self.out.newlines, Some(call));
        Some(next)
    }

    fn info(&mut self, bytes: &[u8], start: usize, head: &Head, offset: usize) -> Option<usize> {
        let (length, key) = templates::message_key(head.template_key, &bytes[start..])?;
        let end = start + length;
        let next = next_line(bytes, end).filter(|next| *next <= MAX_TEXT)?;
        let template = self.known.templates.get(key).unwrap_or_else(|| {
            let screen = self.scanner.screen.get_or_init(|| templates::screen(self.scanner.corpus));
            self.known.templates.learn(key, screen, &bytes[..end], start)
        });
        if !template.is_plain || template.may_be_event || template.may_hit_a_rule {
            self.parse_info(&bytes[..end], start, head, template, offset)?;
        }
        Some(next)
    }

    #[inline(never)]
    fn parse_info(&mut self, line: &[u8], start: usize, head: &Head, template: Template, offset: usize) -> Option<()> {
        let line = str::from_utf8(line).ok()?.trim_end();
        let rest = line.get(start - 1..).filter(|rest| !rest.is_empty())?;
        if !template.is_plain && (matches!(plain(line), Cow::Owned(_)) || is_interrupted(rest)) {
            return None;
        }
        let nccl = nccl::Line {
            writer: head.writer(line),
            level: Level::Info,
            file: None,
            message: line[start..].trim_start(),
        };
        let (text, body) = (line.trim_start(), &line[head.body..]);
        let message = Message { prefix: Prefix::default(), text, body, shape: Shape::Nccl(nccl) };
        let rules = template.may_hit_a_rule.then_some(self.scanner.corpus);
        let choice = choose_nccl(rules, &message, head.writer_key, self.out.newlines, &mut self.out.calls);
        self.out.damaged_lines += u64::from(choice.damaged);
        if let Some(kind) = choice.kind {
            self.keep(kind, offset, line);
        }
        Some(())
    }
}

/// Where the next line starts, if this one ends at `end`.
fn next_line(bytes: &[u8], end: usize) -> Option<usize> {
    match bytes[end..] {
        [b'\n', ..] => Some(end + 1),
        [b'\r', b'\n', ..] => Some(end + 2),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
