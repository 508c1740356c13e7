//! Finds where a line ends and hashes it in the same pass, a vector at a time.

mod parts;

use std::{
    hash::{BuildHasher, Hash, Hasher as _},
    ops::Range,
};

use fearless_simd::{Simd, prelude::*, u8x64, u32x16, u64x8};
use foldhash::fast::FixedState;
use rustc_hash::FxBuildHasher;

pub(crate) use self::parts::{Parts, Piece};

const LANES: usize = 64;
/// Odd, so that no key wears down to zero.
const FACTOR: u32 = 0x9e37_79b1;
const FIRST_KEYS: [u32; 16] = {
    let (mut keys, mut lane) = ([0x85eb_ca6b_u32; 16], 1);
    while lane < keys.len() {
        keys[lane] = (keys[lane - 1] ^ keys[lane - 1] >> 15).wrapping_mul(0xc2b2_ae35) | 1;
        lane += 1;
    }
    keys
};

/// A window on these has as many full bytes at its start as are wanted.
static MASKS: [[u8; LANES]; 2] = [[u8::MAX; LANES], [0; LANES]];

/// Whether lines that differ only in their digits are the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Digits {
    Count,
    Blurred,
    BlurredIn(Columns),
}

/// Some of the first bytes of a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Columns(u8, u8);

impl Columns {
    pub(crate) const MAX: usize = 2 * LANES;

    pub(crate) fn new(range: Range<usize>) -> Option<Self> {
        (range.end <= Self::MAX).then_some(Self(range.start as u8, range.end as u8))
    }

    pub(crate) fn range(self) -> Range<usize> {
        self.0.into()..self.1.into()
    }
}

/// UMAC's NH, a block at a time.
#[derive(Clone, Copy)]
struct Hasher<S: Simd> {
    digits: Digits,
    keys: u32x16<S>,
    sums: u64x8<S>,
    /// For the next two blocks, 9 in each of the blurred columns.
    floors: [u8x64<S>; 2],
}

impl<S: Simd> Hasher<S> {
    #[inline(always)]
    fn new(simd: S, digits: Digits) -> Self {
        let Columns(start, end) = match digits {
            Digits::BlurredIn(columns) => columns,
            _ => Columns(0, 0),
        };
        let [start, end] = [start, end].map(usize::from);
        let first = mask(simd, end.min(LANES)) ^ mask(simd, start.min(LANES));
        let second =
            mask(simd, end.saturating_sub(LANES)) ^ mask(simd, start.saturating_sub(LANES));
        Self {
            digits,
            keys: u32x16::from_slice(simd, &FIRST_KEYS),
            // Lines that are blurred in different columns are not alike.
            sums: u64x8::splat(simd, (start << 8 | end) as u64 * u64::from(FACTOR)),
            floors: [first & 9, second & 9],
        }
    }

    /// Takes the first `length` bytes of `block`.
    #[inline(always)]
    fn add(&mut self, simd: S, block: u8x64<S>, length: usize) {
        // Digits become 9, and no two other bytes become alike.
        let from_zero = block - u8x64::splat(simd, b'0');
        let block = match self.digits {
            Digits::Count => block,
            Digits::Blurred => from_zero.max(u8x64::splat(simd, 9)),
            Digits::BlurredIn(_) => from_zero.max(self.floors[0]),
        };
        let pairs: u64x8<S> =
            ((block & mask(simd, length)).bitcast::<u32x16<S>>() + self.keys).bitcast();
        self.sums += (pairs & u64::from(u32::MAX)) * (pairs >> 32);
        self.keys *= FACTOR;
        self.floors = [self.floors[1], u8x64::splat(simd, 0)];
    }

    #[inline(always)]
    fn finish(self, length: usize) -> u64 {
        self.sums.reduce_sum().wrapping_add(length as u64)
    }
}

/// So many full bytes, and then zeros.
#[inline(always)]
fn mask<S: Simd>(simd: S, length: usize) -> u8x64<S> {
    u8x64::from_slice(simd, &MASKS.as_flattened()[LANES - length..][..LANES])
}

/// Makes all digits alike.
pub(crate) fn blur(byte: u8) -> u8 {
    if byte.is_ascii_digit() { b'0' } else { byte }
}

/// [`blur`], for a block at a time.
#[inline]
pub(crate) fn blur_block(block: &[u8; 16]) -> [u8; 16] {
    let (block, zeros) = (wide::u8x16::from(*block), wide::u8x16::splat(b'0'));
    let digits = block.simd_eq(block.max(zeros).min(b'9'.into()));
    digits.select(zeros, block).to_array()
}

/// For values that are short, or rare.
pub(crate) fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// A hash of short text, digits and all.
#[inline(always)]
pub(crate) fn of_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

/// The length of what stands before the first `\n` or `\r`, and its hash.
#[inline(always)]
pub(crate) fn of_part<S: Simd>(simd: S, bytes: &[u8], digits: Digits) -> (usize, u64) {
    let (mut hasher, mut length) = (Hasher::new(simd, digits), 0);
    loop {
        let block = match bytes[length..].first_chunk::<LANES>() {
            Some(block) => u8x64::from_slice(simd, block),
            None => u8x64::from_slice(simd, &padded(&bytes[length..])),
        };
        let ends = ends_in(block);
        if ends != 0 {
            let rest = ends.trailing_zeros() as usize;
            hasher.add(simd, block, rest);
            return (length + rest, hasher.finish(length + rest));
        }
        hasher.add(simd, block, LANES);
        length += LANES;
    }
}

/// A bit for each `\n` and `\r`.
#[inline(always)]
fn ends_in<S: Simd>(block: u8x64<S>) -> u64 {
    (block.simd_eq(b'\n') | block.simd_eq(b'\r')).to_bitmask()
}

#[cold]
fn padded(rest: &[u8]) -> [u8; LANES] {
    let mut block = [b'\n'; LANES];
    block[..rest.len()].copy_from_slice(rest);
    block
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};
    use rustc_hash::FxHashSet;

    use super::*;

    fn of(bytes: &[u8], digits: Digits) -> (usize, u64) {
        dispatch!(Level::new(), simd => of_part(simd, bytes, digits))
    }

    #[test]
    fn what_follows_the_end_does_not_count() {
        for length in 0..200 {
            let line = "x".repeat(length);
            let alone = of(line.as_bytes(), Digits::Count);
            assert_eq!(alone.0, length);
            for after in ["\n", "\ry", &"\nmore".repeat(20)] {
                assert_eq!(of((line.clone() + after).as_bytes(), Digits::Count), alone);
            }
        }
    }

    #[test]
    fn only_the_digits_in_the_columns_are_blurred() {
        for range in [0..30, 50..80, 100..128] {
            let digits = Digits::BlurredIn(Columns::new(range.clone()).unwrap());
            for at in 0..200 {
                let with = |byte| {
                    of(
                        &[&b"1".repeat(at)[..], &[byte], &[b'1'; 9]].concat(),
                        digits,
                    )
                };
                assert_eq!(with(b'2') == with(b'7'), range.contains(&at));
                assert_ne!(with(b'2'), with(b'x'));
            }
        }
    }

    #[test]
    fn every_byte_counts_at_every_place_and_digits_are_blurred_alike() {
        let (mut seen, mut blurred) = (FxHashSet::default(), FxHashSet::default());
        for at in 0..200 {
            for byte in (0..=u8::MAX).filter(|byte| !b"x\n\r".contains(byte)) {
                let mut line = [b'x'; 200];
                line[at] = byte;
                assert_eq!(blur_block(&[byte; 16]), [blur(byte); 16]);
                assert!(seen.insert(of(&line, Digits::Count)));
                assert_eq!(
                    of(&line, Digits::Blurred),
                    of(&line.map(blur), Digits::Blurred)
                );
                assert!(blurred.insert(of(&line, Digits::Blurred)) || byte.is_ascii_digit());
            }
        }
    }
}
