//! Fingerprints many parts at once. One by one, each must wait for the end of the last, and for a guess at its length.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch, prelude::*, u8x64};

use super::{Digits, Hasher, LANES, ends_in, of_part};

/// After so many bytes were read part by part, as many are done ahead. So at most half of the work is in vain.
const LEAST_RUN: usize = 512;
const MAX_AHEAD: usize = 8 << 10;
/// So many ends are taken from each block without asking whether it has them.
const USUAL_ENDS: usize = 2;

/// What stands between two line ends or carriage returns.
#[derive(Clone, Copy, Default)]
pub(crate) struct Piece {
    start: u32,
    end: u32,
    /// That of [`of_part`].
    pub hash: u64,
}

impl Piece {
    pub(crate) fn start(self) -> usize {
        self.start as usize
    }

    pub(crate) fn end(self) -> usize {
        self.end as usize
    }
}

/// The parts of one text, for a reader that only goes forwards.
pub(crate) struct Parts<'t> {
    pub bytes: &'t [u8],
    digits: Digits,
    level: Level,
    alone: Piece,
    ahead: Vec<Piece>,
    /// The first of those that the reader may still want.
    next: usize,
    /// From where the reader has left nothing out, and how far that is done.
    run: Range<usize>,
    ends: Vec<u32>,
}

impl<'t> Parts<'t> {
    pub(crate) fn new(bytes: &'t [u8], digits: Digits) -> Self {
        let (alone, ahead, next, run, ends) = Default::default();
        Self {
            bytes,
            digits,
            level: Level::new(),
            alone,
            ahead,
            next,
            run,
            ends,
        }
    }

    /// The part that starts at `start`, and any number of those that follow it.
    pub(crate) fn from(&mut self, start: usize) -> &[Piece] {
        if start < self.run.end {
            let passed = self.ahead[self.next..].iter();
            self.next += passed.take_while(|part| part.start() < start).count();
            if self
                .ahead
                .get(self.next)
                .is_some_and(|it| it.start() == start)
            {
                return &self.ahead[self.next..];
            }
        } else {
            // A line may end in two bytes.
            let first = if start <= self.run.end + 1 {
                self.run.start
            } else {
                start
            };
            self.run = first..start;
            let room = self.bytes.len().saturating_sub(start + LANES);
            let size = self.run.len().min(room).min(MAX_AHEAD);
            if size >= LEAST_RUN {
                dispatch!(self.level, simd => self.go_ahead(simd, size));
                if !self.ahead.is_empty() {
                    return &self.ahead;
                }
            }
        }
        let rest = &self.bytes[start..];
        let (length, hash) = dispatch!(self.level, simd => of_part(simd, rest, self.digits));
        let (start, end) = (start as u32, (start + length) as u32);
        self.alone = Piece { start, end, hash };
        self.run.end = self.run.end.max(self.alone.end() + 1);
        std::slice::from_ref(&self.alone)
    }

    #[inline(always)]
    fn go_ahead<S: Simd>(&mut self, simd: S, size: usize) {
        let count = self.find_ends(simd, self.run.end, size);
        self.ahead.resize(count, Piece::default());
        self.next = 0;
        // The choice is made once, and not for each block.
        match self.digits {
            Digits::Count => self.hash_all(simd, Digits::Count),
            Digits::Blurred => self.hash_all(simd, Digits::Blurred),
            Digits::BlurredIn(columns) => self.hash_all(simd, Digits::BlurredIn(columns)),
        }
    }

    #[inline(always)]
    fn hash_all<S: Simd>(&mut self, simd: S, digits: Digits) {
        let hasher = Hasher::new(simd, digits);
        let (bytes, mut start) = (self.bytes, self.run.end as u32);
        for (part, &end) in self.ahead.iter_mut().zip(&self.ends) {
            let hash = of_length(
                simd,
                &bytes[start as usize..],
                (end - start) as usize,
                hasher,
            );
            *part = Piece { start, end, hash };
            start = end + 1;
        }
        self.run.end = start as usize;
    }

    /// Returns how many there are.
    #[inline(always)]
    fn find_ends<S: Simd>(&mut self, simd: S, start: usize, size: usize) -> usize {
        self.ends.resize(self.ends.len().max(size + LANES), 0);
        let (blocks, _) = self.bytes[start..][..size].as_chunks::<LANES>();
        let (all, mut count) = (&mut self.ends[..], 0);
        for (block, offset) in blocks.iter().zip((start as u32..).step_by(LANES)) {
            let mut ends = ends_in(u8x64::from_slice(simd, block));
            let found = ends.count_ones() as usize;
            let places = &mut all[count..count + LANES];
            let mut take = |place: &mut u32| {
                *place = offset + ends.trailing_zeros();
                ends &= ends.wrapping_sub(1);
            };
            places[..USUAL_ENDS].iter_mut().for_each(&mut take);
            if found > USUAL_ENDS {
                places[USUAL_ENDS..found].iter_mut().for_each(take);
            }
            count += found;
        }
        count
    }
}

/// The hash of [`of_part`]. `bytes` go on for a block past the part.
#[inline(always)]
fn of_length<S: Simd>(simd: S, bytes: &[u8], length: usize, mut hasher: Hasher<S>) -> u64 {
    let (whole, rest) = (length / LANES, length % LANES);
    let (blocks, _) = bytes.as_chunks::<LANES>();
    for block in &blocks[..whole] {
        hasher.add(simd, u8x64::from_slice(simd, block), LANES);
    }
    hasher.add(simd, u8x64::from_slice(simd, &blocks[whole]), rest);
    hasher.finish(length)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::fingerprint::Columns;

    proptest! {
        #[test]
        fn parts_that_are_done_ahead_are_hashed_as_one_by_one(
            lines in vec((prop_oneof![0..3usize, 60..70usize, 0..300usize], select(&["\n", "\r", "\r\n"][..])), 0..200),
            skips in vec(prop_oneof![30 => Just(0), 1 => 0..400usize], 400),
            digits in select(&[Digits::Count, Digits::Blurred, Digits::BlurredIn(Columns(5, 70))][..]),
        ) {
            let line = |(length, end): &(usize, &str)| "step 15 ".repeat(40)[..*length].to_owned() + end;
            let text: String = lines.iter().map(line).collect();
            let (mut parts, mut at) = (Parts::new(text.as_bytes(), digits), 0);
            for skip in skips {
                let Some(rest) = text.as_bytes().get(at..) else { break };
                let alone = dispatch!(Level::new(), simd => of_part(simd, rest, digits));
                let part = parts.from(at)[0];
                prop_assert_eq!((part.end() - at, part.hash), alone);
                at += alone.0 + 1 + skip;
            }
        }
    }
}
