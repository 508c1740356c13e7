//! Backslash escapes, with which a store or a `repr` puts many lines on one.

use std::sync::LazyLock;

use memchr::{memchr_iter, memmem::Finder};
use regex::bytes::{Captures, Regex};
use triage_parser::{Shape, messages};

/// With the labels in front of it.
const MAX_HEADER: usize = 512;

static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)\\(u[[:xdigit:]]{4}|x[[:xdigit:]]{2}|[nrt"'/\\])"#)
        .expect("the pattern is valid")
});

static NEWLINE: LazyLock<Finder> = LazyLock::new(|| Finder::new(r"\n"));

fn newlines(text: &[u8]) -> impl Iterator<Item = usize> {
    NEWLINE.find_iter(text)
}

pub(super) fn has_newline(text: &[u8]) -> bool {
    newlines(text).next().is_some()
}

/// Whether a message of NCCL's or PyTorch's follows a `\n`, which is then no part of any message.
pub(super) fn parts_messages(text: &[u8]) -> bool {
    let mut starts = newlines(text).map(|at| at + 2).peekable();
    while let Some(start) = starts.next() {
        let end = starts.peek().map_or(text.len(), |next| next - 2);
        if starts_with_header(&text[start..end]) {
            return true;
        }
    }
    false
}

/// Whether a line starts as only NCCL and PyTorch start theirs.
pub(super) fn starts_with_header(line: &[u8]) -> bool {
    let line = &line[..line.len().min(MAX_HEADER)];
    // Each header has a number before a `]`. A job that prints its prompts has millions of lines without.
    if !memchr_iter(b']', line).any(|at| line[..at].last().is_some_and(u8::is_ascii_digit)) {
        return false;
    }
    let line = String::from_utf8_lossy(line);
    messages(&line)
        .next()
        .is_some_and(|message| match message.shape {
            Shape::Nccl(nccl) => nccl.writer.pid.is_some(),
            _ => {
                let prefix = message.prefix;
                prefix.rank.is_some() || prefix.native || prefix.agent.is_some()
            }
        })
}

pub(super) fn undone(text: &[u8]) -> Vec<u8> {
    let number = |digits: &[u8]| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let replace = |found: &Captures| match &found[0][1..] {
        b"n" => vec![b'\n'],
        b"r" => vec![b'\r'],
        b"t" => vec![b'\t'],
        [b'x', digits @ ..] => Vec::from_iter(number(digits).map(|byte| byte as u8)),
        [b'u', digits @ ..] => {
            let character = number(digits).and_then(char::from_u32);
            character
                .unwrap_or(char::REPLACEMENT_CHARACTER)
                .to_string()
                .into()
        }
        sign => sign.to_vec(),
    };
    ESCAPE.replace_all(text, replace).into_owned()
}
