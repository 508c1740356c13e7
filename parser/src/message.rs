//! Cuts a line into the messages that were glued into it, and finds the shape of each.

use crate::{
    kubernetes, nccl,
    prefix::{Prefix, starts_message},
    python, ras, stack, torchrun, watchdog,
};

/// One message of a line, taken apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Message<'a> {
    /// What its prefixes say about its writer.
    pub prefix: Prefix<'a>,
    /// The message with its prefixes, as it is quoted.
    pub text: &'a str,
    /// The message without them.
    pub body: &'a str,
    /// What its body was recognised as.
    pub shape: Shape<'a>,
}

/// Which grammar a message fits.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape<'a> {
    /// A line of NCCL's own log.
    Nccl(nccl::Line<'a>),
    /// PyTorch's watchdog on a collective that failed.
    Watchdog(watchdog::Line<'a>),
    /// A part of a Python traceback.
    Python(python::Line<'a>),
    /// A field of torchrun's failure summary.
    Summary(torchrun::Field<'a>),
    /// A line of RAS's status text.
    Ras(ras::Line<'a>),
    /// It may open a stack dump. [`stack::Line::heading`] reads it.
    Stack,
    /// kubectl's word on a pod.
    Pod(kubernetes::Line<'a>),
    /// No grammar takes it, though a rule may.
    Other,
}

impl Message<'_> {
    /// How far the body is indented behind its prefixes, in the `line` that it came from.
    pub fn indent_in(&self, line: &str) -> usize {
        let start = self
            .body
            .as_ptr()
            .addr()
            .saturating_sub(line.as_ptr().addr());
        let before = line.get(..start).unwrap_or_default();
        before.len() - before.trim_end().len()
    }

    /// Whether the writer filed this below error level. NCCL's WARN is its error level.
    pub fn is_mild(&self) -> bool {
        match &self.shape {
            Shape::Nccl(line) => line.level != nccl::Level::Warn,
            _ => self.prefix.mild || has_mild_level(self.body),
        }
    }
}

/// Python's logging formats are free, but put the level ahead of the message.
fn has_mild_level(body: &str) -> bool {
    let head = body
        .char_indices()
        .nth(160)
        .map_or(body, |(end, _)| &body[..end]);
    let level = head.split(|c: char| !c.is_ascii_alphabetic()).find(|word| {
        matches!(
            *word,
            "DEBUG" | "INFO" | "WARNING" | "ERROR" | "CRITICAL" | "error" | "Exception"
        ) || word.ends_with("Warning")
            || word.ends_with("Error")
    });
    let is_mild = level.is_some_and(|word| {
        matches!(word, "DEBUG" | "INFO" | "WARNING") || word.ends_with("Warning")
    });
    is_mild && !relays_an_error(head)
}

/// Whether another logger's header follows, as in `INFO - ERROR 03-04 05:06:07 [core.py:1]`.
fn relays_an_error(head: &str) -> bool {
    head.match_indices("ERROR ")
        .any(|(at, _)| Prefix::default().read(&head[at..]).len() < head.len() - at)
}

/// The messages of one line. Ranks that share a stream write into the middle of one another's lines.
pub fn messages(line: &str) -> impl Iterator<Item = Message<'_>> {
    let mut rest = line.trim();
    let mut outer = Prefix::default();
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let mut prefix = outer;
        let tail = prefix.read(rest);
        let (body, after) = match next_message(tail) {
            Some(start) => tail.split_at(start),
            None => before_a_heading(tail, &prefix).unwrap_or((tail, "")),
        };
        let text = rest[..rest.len() - tail.len() + body.len()].trim_end();
        let body = body.trim_end();
        (outer, rest) = (prefix.of_line(), after);
        Some(Message {
            prefix,
            text,
            body,
            shape: shape(text, body),
        })
    })
}

/// Whether a line holds more than prefixes.
pub fn has_text(line: &str) -> bool {
    !Prefix::default().read(line).is_empty()
}

/// Where [`is_interrupted`] holds, the text has one of these, with any digit in the place of the 0.
pub const INTERRUPTIONS: &[&str] = &[
    "NCCL ", "[rank", "[default", "[I", "[W", "[E", "[F", "E0", "W0",
];

/// Whether another message starts in `rest`, which is what follows the level of a NCCL line.
pub fn is_interrupted(rest: &str) -> bool {
    torch_start(rest).is_some() || nccl::markers(rest).next().is_some()
}

/// Up to 0.7, vLLM writes a worker's error and the heading of its traceback on one line.
fn before_a_heading<'a>(body: &'a str, prefix: &Prefix) -> Option<(&'a str, &'a str)> {
    let error = body.strip_suffix("Traceback (most recent call last):")?;
    // An engine's label on the heading is all that says whose traceback it is.
    let is_labelled = prefix.seat.is_some() || prefix.engine_rank.is_some();
    let sentence = Some(error).filter(|it| it.ends_with(". ") && !is_labelled);
    Some((error.strip_suffix(", ").or(sentence)?, &body[error.len()..]))
}

fn next_message(body: &str) -> Option<usize> {
    let torch = torch_start(body);
    nccl::glued_start(&body[..torch.unwrap_or(body.len())]).or(torch)
}

fn torch_start(body: &str) -> Option<usize> {
    let bytes = body.as_bytes();
    let starts = |at: &usize| {
        let glog = || {
            matches!(bytes[*at], b'E' | b'W') && bytes.get(at + 1).is_some_and(u8::is_ascii_digit)
        };
        // NCCL's `[0]` is no prefix, though a date may be.
        let is_device = || matches!(bytes[*at..], [b'[', b'0'..=b'9', b']', ..]);
        (bytes[*at] == b'[' && !is_device() || glog()) && starts_message(&body[*at..])
    };
    memchr::memchr3_iter(b'[', b'E', b'W', bytes)
        .filter(|at| *at > 0)
        .find(starts)
}

/// Rules speak for the line of a crash, and for the one in which `live` names a rank.
fn opens_stack(body: &str) -> bool {
    let has_rule = |line: &stack::Line| matches!(line, stack::Line::Crash | stack::Line::Watch(_));
    stack::Line::heading(body).is_some_and(|line| line.opens() && !has_rule(&line))
}

fn shape<'a>(text: &'a str, body: &'a str) -> Shape<'a> {
    let shape = || {
        nccl::Line::parse(body)
            .map(Shape::Nccl)
            .or_else(|| opens_stack(body).then_some(Shape::Stack))
            .or_else(|| kubernetes::Line::parse(body).map(Shape::Pod))
            .or_else(|| watchdog::Line::parse(text).map(Shape::Watchdog))
            .or_else(|| python::Line::parse(body).map(Shape::Python))
            .or_else(|| torchrun::Field::parse(body).map(Shape::Summary))
            .or_else(|| ras::Line::parse(body).map(Shape::Ras))
    };
    shape().unwrap_or(Shape::Other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glued_messages_come_apart() {
        let line =
            "1: 4%|█ | 2/9 [2.8s/it][rank5]: KeyError: 'x'a:1:1 [0] NCCL INFO Connected all rings";
        let found: Vec<_> = messages(line)
            .map(|m| (m.prefix.task, m.prefix.rank, m.body))
            .collect();
        assert_eq!(found[1], (Some(1), Some(5), "KeyError: 'x'"));
        assert_eq!(
            found[2],
            (Some(1), None, "a:1:1 [0] NCCL INFO Connected all rings")
        );
    }

    #[test]
    fn markers_that_overlap_are_of_one_message() {
        let line = "a:1:1 [0] net_ib.cc:93 NCCL WARNCCL WARN NET/IB : Got async event";
        assert!(messages(line).map(|message| message.text).eq([line]));
    }

    #[test]
    fn a_logged_error_text_is_mild() {
        let mild = |line| messages(line).next().unwrap().is_mild();
        assert!(mild(
            "2025-05-21 02:40:23,582 - root - INFO - CUDA out of memory."
        ));
        assert!(mild(
            "[I628 20:15:42.001 ProcessGroupNCCL.cpp:1501] CUDA error: driver shutting down"
        ));
        assert!(!mild(
            "INFO:root:ERROR 06-16 02:08:15 [core.py:238] CUDA out of memory."
        ));
        assert!(!mild(
            "RuntimeError: NCCL error (run with NCCL_DEBUG=INFO for details)"
        ));
    }
}
