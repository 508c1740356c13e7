//! The tuned path for the INFO lines that fill a verbose log. Any line with a surprise in it is left to the general path.

mod channels;
mod heads;
mod templates;

use std::borrow::Cow;

use triage_parser::{
    Message, Prefix, Shape, is_interrupted,
    nccl::{self, Level, Stamp, UsualCall},
    plain, uncoloured,
};

use self::{
    channels::{Channels, Look},
    heads::{Head, Heads, MARKER},
    templates::{Template, Templates},
};
use super::{MAX_TEXT, Sifter, meaning::Part, next_line};
use crate::select::{Follows, choose_nccl};

/// The parts of INFO lines that a thread has met.
#[derive(Clone, Default)]
pub(super) struct Patterns {
    heads: Heads,
    templates: Templates,
    pub channels: Channels,
}

impl Sifter<'_> {
    /// Reads the lines from `at` on for as long as they are plain INFO lines and new, and returns where it stopped.
    pub(super) fn bulk(&mut self, bytes: &[u8], mut at: usize, follows_repeats: bool) -> usize {
        let mut head_length = 0;
        while let Some((text, &head)) = self.known.patterns.heads.find(&bytes[at..], head_length) {
            head_length = text.len();
            let mut usual = None;
            loop {
                let rest = &bytes[at..];
                usual = UsualCall::parse(&rest[text.len()..], usual.as_ref());
                let read = usual
                    .and_then(|usual| self.call(rest, text.len(), &head, usual))
                    .or_else(|| self.info(rest, text.len(), &head, at, follows_repeats));
                let Some(length) = read else { return at };
                at += length;
                self.out.newlines += 1;
                self.pass_line();
                if self.came_again {
                    return at;
                }
                if bytes
                    .get(at + head_length..)
                    .is_some_and(channels::is_channel)
                {
                    at = self.channels(bytes, at, head_length);
                }
                if !bytes[at..].starts_with(text) {
                    break;
                }
            }
        }
        at
    }

    /// Counts lines for as long as they look like those of channels that are counted.
    #[inline(never)]
    fn channels(&mut self, bytes: &[u8], mut at: usize, head_length: usize) -> usize {
        let Patterns {
            heads, channels, ..
        } = &mut self.known.patterns;
        let mut count = |at: usize, number| {
            let (head, rest) = bytes[at..].split_at_checked(head_length)?;
            channels::is_channel(rest).then_some(())?;
            let (length, key) = templates::message_key(rest)?;
            let end = at + head_length + length;
            let next = next_line(bytes, end).filter(|next| next - at <= MAX_TEXT)?;
            let line = Look {
                key: heads.key(head) ^ key,
                message: &rest[..length],
                place: at..end,
                number,
            };
            channels.count_by_look(line).then_some(next)
        };
        let mut number = self.out.newlines;
        while self.follow == 0
            && let Some(next) = count(at, number)
        {
            (at, number) = (next, number + 1);
        }
        self.out.newlines = number;
        at
    }

    fn call(&mut self, bytes: &[u8], start: usize, head: &Head, usual: UsualCall) -> Option<usize> {
        let UsualCall {
            call,
            comm,
            size,
            length,
            ..
        } = usual;
        let next = next_line(bytes, start + length)?;
        let plain = head.uncoloured(&bytes[..start]);
        let writer = || head.writer(str::from_utf8(&plain).expect("a head is text"));
        self.out.calls.push_known(
            head.process_key,
            writer,
            comm,
            Some(size),
            self.out.newlines,
            Some(call),
        );
        if head.has_stamp {
            let stamp = || Stamp::of_head(&plain[..plain.len() - MARKER.len()]);
            self.out.calls.stamp_last_call(self.out.newlines, stamp);
        }
        Some(next)
    }

    fn info(
        &mut self,
        bytes: &[u8],
        start: usize,
        head: &Head,
        offset: usize,
        follows_repeats: bool,
    ) -> Option<usize> {
        let (length, message_key) = templates::message_key(&bytes[start..])?;
        let key = head.template_key ^ message_key;
        let end = start + length;
        let next = next_line(bytes, end).filter(|next| *next <= MAX_TEXT)?;
        let template = self.known.patterns.templates.get(key).unwrap_or_else(|| {
            let screen = self
                .scanner
                .screen
                .get_or_init(|| templates::screen(self.scanner.corpus));
            self.known.patterns.templates.learn(
                key,
                screen,
                &uncoloured(&bytes[..start]),
                &bytes[start..end],
            )
        });
        if !template.is_plain
            || template.may_be_event
            || template.may_be_reading
            || template.may_hit_a_rule
        {
            // Its template would not hold without the colour.
            if !template.is_plain && matches!(uncoloured(&bytes[start..end]), Cow::Owned(_)) {
                return None;
            }
            let channel = template
                .via
                .and_then(|via| channels::key(&bytes[start..end], via.into(), head.writer_key));
            let (place, number) = (offset..offset + end, self.out.newlines);
            if let Some((channel, via)) = channel.zip(template.via) {
                let key = self.known.patterns.heads.key(&bytes[..start]) ^ message_key;
                let line = Look {
                    key,
                    message: &bytes[start..end],
                    place,
                    number,
                };
                if self
                    .known
                    .patterns
                    .channels
                    .count(channel, line, via.into())
                {
                    return Some(next);
                }
            }
            let key = self.key(bytes, Follows::default(), true);
            if !template.is_plain || self.take_known(key, offset, true).is_none() {
                self.parse_info(&bytes[..end], (key, channel), head, template, offset)?;
            }
        } else if follows_repeats {
            self.remember_dull(bytes, end);
        }
        Some(next)
    }

    #[inline(never)]
    fn parse_info(
        &mut self,
        raw: &[u8],
        (key, channel): (u64, Option<u64>),
        head: &Head,
        template: Template,
        offset: usize,
    ) -> Option<()> {
        let raw = head.uncoloured(raw);
        let (line, start) = (str::from_utf8(&raw).ok()?.trim_end(), head.length);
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
        let message = Message {
            prefix: Prefix::default(),
            text: line.trim_start(),
            body: &line[head.body..],
            shape: Shape::Nccl(nccl),
        };
        let part = Part {
            key,
            alike: channel,
            raw: &raw,
            text: line,
            message: Some(&message),
            offset,
            may_be_reading: template.may_be_reading,
            is_whole_line: true,
        };
        let rules = template.may_hit_a_rule.then_some(self.scanner.corpus);
        let number = self.out.newlines;
        self.take(&part, |sifter| {
            choose_nccl(
                rules,
                &message,
                head.writer_key,
                number,
                &mut sifter.out.calls,
            )
        });
        // A line that is remembered is passed over sooner still when it comes again, with the lines around it.
        let counts = !self.remembers && !self.known.tallies[0].keeps_all;
        if let Some(key) = channel.filter(|_| counts)
            && let Some(kind) = self.known.meanings.kind_of_alike(key)
        {
            self.known.patterns.channels.open(key, kind);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests;
