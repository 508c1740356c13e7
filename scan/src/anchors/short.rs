//! Finds a few dozen texts of four bytes or more, a vector of positions at a time.
//!
//! Each text puts its rarest four bytes into one of eight buckets, and shuffles tell where the text could continue all
//! four of some bucket. Libraries take a text's first bytes and deal the buckets in turn, which on logs raises enough
//! false alarms to double the time.

use std::{
    iter::{once, successors},
    ops::BitOr,
};

use fearless_simd::{Level, Simd, dispatch, prelude::*, u8x16, u8x64};
use rustc_hash::FxHashMap;

const WIDTH: usize = 4;
const BUCKETS: usize = 8;
const LANES: usize = 64;

pub(super) const PADDING: usize = LANES + WIDTH;

type Gram = [u8; WIDTH];

/// A line with at least [`PADDING`] bytes of any kind behind it, so that it is read in whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Padded<'a> {
    pub bytes: &'a [u8],
    pub length: usize,
}

impl<'a> Padded<'a> {
    pub(super) fn text(self) -> &'a [u8] {
        &self.bytes[..self.length]
    }
}

/// Whether capitals count.
#[derive(Clone, Copy)]
pub(super) enum Case {
    Exact,
    Any,
}

impl Case {
    fn key(self, gram: Gram) -> u32 {
        let gram = u32::from_ne_bytes(gram);
        match self {
            Self::Exact => gram,
            Self::Any => gram | 0x2020_2020,
        }
    }
}

pub(super) struct ShortTexts {
    case: Case,
    /// The number of each text that has the gram, and where in the text it stands.
    grams: FxHashMap<u32, Vec<(usize, usize)>>,
    /// For each byte of a gram and each of its halves, the buckets that accept each value.
    tables: [[[u8; 16]; 2]; WIDTH],
    level: Level,
}

/// Roughly how many in a thousand bytes of a log are this one, with all digits as zeros.
fn frequency(byte: u8) -> f32 {
    match byte {
        b' ' => 150.0,
        b'0' => 250.0,
        b'e' | b't' => 60.0,
        b'a' | b'i' | b'n' | b'o' | b'r' | b's' => 40.0,
        b'c' | b'd' | b'l' | b'm' | b'p' | b'.' | b':' | b'/' => 20.0,
        b'a'..=b'z' | b'_' | b'-' | b',' | b'|' | b'[' | b']' => 8.0,
        b'!'..=b'~' => 2.0,
        _ => 0.5,
    }
}

/// How often a bucket with these grams raises an alarm. It accepts any mix of the halves of their bytes.
fn alarms<'g>(grams: impl Iterator<Item = &'g Gram> + Clone) -> f32 {
    let accepted = |at: usize| -> f32 {
        let halves = |shift: u8| {
            let bits = grams.clone().map(|gram| 1 << (gram[at] >> shift & 15));
            let without_lowest = |set: &u16| Some(set & (set - 1)).filter(|set| *set != 0);
            successors(bits.reduce(BitOr::bitor), without_lowest)
                .map(|set| set.trailing_zeros() as u8)
        };
        let lows = halves(0);
        halves(4)
            .flat_map(|high| lows.clone().map(move |low| frequency(high << 4 | low)))
            .sum()
    };
    (0..WIDTH).map(accepted).product()
}

/// Puts each gram where it adds the fewest alarms, and then moves each again, now that the others are placed.
fn buckets(grams: &[Gram]) -> [Vec<Gram>; BUCKETS] {
    let mut buckets: [Vec<Gram>; BUCKETS] = Default::default();
    for gram in grams.iter().chain(grams) {
        buckets
            .iter_mut()
            .for_each(|bucket| bucket.retain(|other| other != gram));
        let added = buckets
            .each_ref()
            .map(|bucket| alarms(bucket.iter().chain([gram])) - alarms(bucket.iter()));
        let best = (0..BUCKETS).min_by(|a, b| added[*a].total_cmp(&added[*b]));
        buckets[best.unwrap_or(0)].push(*gram);
    }
    buckets
}

impl ShortTexts {
    pub(super) fn new(texts: &[&[u8]], case: Case) -> Self {
        let rarest = |text: &&[u8]| {
            let grams = (0..text.len()).filter_map(|at| Some((*text[at..].first_chunk()?, at)));
            grams
                .min_by(|a, b| alarms(once(&a.0)).total_cmp(&alarms(once(&b.0))))
                .expect("a text has four bytes")
        };
        let (mut grams, mut distinct) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for (number, (gram, offset)) in texts.iter().map(rarest).enumerate() {
            grams
                .entry(case.key(gram))
                .or_default()
                .push((number, offset));
            distinct.push(gram);
        }
        distinct.sort_unstable();
        distinct.dedup();
        let mut tables = [[[0; 16]; 2]; WIDTH];
        for (number, bucket) in buckets(&distinct).iter().enumerate() {
            for (at, byte) in bucket.iter().flat_map(|gram| gram.iter().enumerate()) {
                let forms = match case {
                    Case::Exact => [*byte; 2],
                    Case::Any => [byte.to_ascii_lowercase(), byte.to_ascii_uppercase()],
                };
                for form in forms {
                    tables[at][0][usize::from(form & 15)] |= 1 << number;
                    tables[at][1][usize::from(form >> 4)] |= 1 << number;
                }
            }
        }
        Self {
            case,
            grams,
            tables,
            level: Level::new(),
        }
    }

    /// Whether `accept` takes a gram in `line`. It gets the number of the text and where that would start.
    pub(super) fn is_in(&self, line: Padded, mut accept: impl FnMut(usize, usize) -> bool) -> bool {
        let mut is_accepted = |at: usize| {
            let gram = line.text().get(at..).and_then(<[u8]>::first_chunk);
            let texts = gram.and_then(|gram| self.grams.get(&self.case.key(*gram)));
            texts
                .into_iter()
                .flatten()
                .any(|(text, offset)| *offset <= at && accept(*text, at - offset))
        };
        dispatch!(self.level, simd => self.search(simd, line, &mut is_accepted))
    }

    #[inline(always)]
    fn search<S: Simd>(
        &self,
        simd: S,
        line: Padded,
        is_accepted: &mut dyn FnMut(usize) -> bool,
    ) -> bool {
        for at in (0..line.length).step_by(LANES) {
            let block = line.bytes[at..].first_chunk().expect("the line is padded");
            let mut lanes =
                self.alarms(simd, block) & u64::MAX >> (at + LANES).saturating_sub(line.length);
            while lanes != 0 {
                if is_accepted(at + lanes.trailing_zeros() as usize) {
                    return true;
                }
                lanes &= lanes - 1;
            }
        }
        false
    }

    /// A bit for each position where a gram may start.
    #[inline(always)]
    fn alarms<S: Simd>(&self, simd: S, block: &[u8; LANES + WIDTH - 1]) -> u64 {
        let mut buckets = u8x64::splat(simd, u8::MAX);
        for (offset, [low, high]) in self.tables.iter().enumerate() {
            let lanes = u8x64::from_slice(simd, &block[offset..offset + LANES]);
            buckets &= u8x64::block_splat(u8x16::from_slice(simd, low))
                .swizzle_dyn_within_blocks(lanes & 15)
                & u8x64::block_splat(u8x16::from_slice(simd, high))
                    .swizzle_dyn_within_blocks(lanes >> 4);
        }
        !buckets.simd_eq(0).to_bitmask()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_found_at_every_offset() {
        let texts: [&[u8]; 3] = [b"[TC]", b"the Killed", "█ é".as_bytes()];
        let finder = ShortTexts::new(&texts, Case::Exact);
        for (number, text) in texts.into_iter().enumerate() {
            for (before, after) in (0..80).flat_map(|before| [(before, 0), (before, 50)]) {
                let bytes = [&b"x".repeat(before), text, &b"x".repeat(after + PADDING)].concat();
                let line = Padded {
                    bytes: &bytes,
                    length: bytes.len() - PADDING,
                };
                assert!(finder.is_in(line, |text, start| (text, start) == (number, before)));
            }
        }
    }
}
