//! NCCL fills a few hundred templates with ever new numbers, and most of them say nothing of use. So each template is
//! searched once, and what it lacks is not looked for in its lines.

use std::{
    hash::{BuildHasher, Hasher},
    sync::LazyLock,
};

use aho_corasick::AhoCorasick;
use foldhash::fast::FixedState;
use memchr::memmem;
use rustc_hash::FxHashMap;
use triage_corpus::{Corpus, Screen};
use triage_parser::{INTERRUPTIONS, nccl::Event};
use wide::u8x16;

use super::channels::VIA;
use crate::sift::{MAX_TEXT, readings};

const MAX_TEMPLATES: usize = 1 << 15;
const BLOCK: usize = 16;

static EVENTS: LazyLock<AhoCorasick> = LazyLock::new(|| finder(Event::CLUES));
static READINGS: LazyLock<AhoCorasick> = LazyLock::new(|| finder(&readings::nccl_clues()));
static OTHER_MESSAGES: LazyLock<AhoCorasick> = LazyLock::new(|| finder(INTERRUPTIONS));

/// Makes all decimal and hexadecimal digits alike, and with them some letters of words.
fn blur(byte: u8) -> u8 {
    if matches!(byte, b'0'..=b'9' | b'a'..=b'f') {
        b'0'
    } else {
        byte
    }
}

/// [`blur`], for a block at a time.
#[inline(always)]
fn blur_block(block: u8x16) -> u8x16 {
    let within = |first: u8, last: u8| block.simd_eq(block.max(first.into()).min(last.into()));
    (within(b'0', b'9') | within(b'a', b'f')).select(u8x16::splat(b'0'), block)
}

fn blurred(text: &[u8]) -> Vec<u8> {
    text.iter().copied().map(blur).collect()
}

fn finder(texts: &[&str]) -> AhoCorasick {
    AhoCorasick::new(texts.iter().map(|text| blurred(text.as_bytes())))
        .expect("a few short texts fit an automaton")
}

pub(super) fn screen(corpus: &Corpus) -> Screen {
    corpus.screen(blur)
}

pub(super) fn head_key(head: &[u8]) -> u64 {
    FixedState::default().hash_one(blurred(head))
}

/// The length of the message that `bytes` starts with, and a key for its template.
#[inline(always)]
pub(super) fn message_key(bytes: &[u8]) -> Option<(usize, u64)> {
    let mut hasher = FixedState::default().build_hasher();
    for (number, block) in bytes[..bytes.len().min(MAX_TEXT)]
        .as_chunks::<BLOCK>()
        .0
        .iter()
        .enumerate()
    {
        let block = u8x16::from(*block);
        let word = u128::from_le_bytes(blur_block(block).to_array());
        let ends =
            (block.simd_eq(u8x16::splat(b'\n')) | block.simd_eq(u8x16::splat(b'\r'))).to_bitmask();
        if ends != 0 {
            let rest = ends.trailing_zeros() as usize;
            hasher.write_u128(word << (8 * (BLOCK - 1 - rest)));
            return Some((number * BLOCK + rest, hasher.finish()));
        }
        hasher.write_u128(word);
    }
    None
}

/// What holds for every line that fills one template.
#[derive(Clone, Copy)]
pub(super) struct Template {
    /// Its message is printable ASCII, and holds no second one.
    pub is_plain: bool,
    pub may_be_event: bool,
    pub may_be_reading: bool,
    pub may_hit_a_rule: bool,
    /// Where in a plain message a channel's path may start.
    pub via: Option<u16>,
}

#[derive(Clone, Default)]
pub(super) struct Templates(FxHashMap<u64, Template>);

impl Templates {
    #[inline(always)]
    pub(super) fn get(&self, key: u64) -> Option<Template> {
        self.0.get(&key).copied()
    }

    /// `head` ends in a space.
    pub(super) fn learn(
        &mut self,
        key: u64,
        screen: &Screen,
        head: &[u8],
        message: &[u8],
    ) -> Template {
        if self.0.len() == MAX_TEMPLATES {
            self.0.clear();
        }
        let line = blurred(&[head, message].concat());
        let message = &line[head.len() - 1..];
        let is_plain = message.iter().all(|byte| matches!(byte, b' '..=b'~'))
            && !OTHER_MESSAGES.is_match(message);
        let via = memmem::find(&message[1..], &blurred(VIA)).filter(|_| is_plain);
        *self.0.entry(key).or_insert(Template {
            is_plain,
            via: via.and_then(|at| at.try_into().ok()),
            may_be_event: EVENTS.is_match(message),
            may_be_reading: READINGS.is_match(message),
            may_hit_a_rule: screen.may_hit(&line),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_blurred_like_its_bytes() {
        for byte in 0..=u8::MAX {
            assert_eq!(
                blur_block(u8x16::splat(byte)).to_array(),
                [blur(byte); BLOCK]
            );
        }
    }
}
