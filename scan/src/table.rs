//! Small numbers by fingerprint, for the look-up that every line needs.
//!
//! The text that streams by pushes any table out of the processor's cache. A usual map then misses it twice, and this once.

const FIRST_PAIRS: usize = 512;

/// Each word holds a value of `BITS` bits, and the rest of it tells the key. A free word is 0.
#[derive(Clone)]
pub(crate) struct Table<const BITS: u32> {
    /// As many as a power of two.
    pairs: Vec<[u64; 2]>,
    len: usize,
}

impl<const BITS: u32> Default for Table<BITS> {
    fn default() -> Self {
        Self {
            pairs: vec![[0; 2]; FIRST_PAIRS],
            len: 0,
        }
    }
}

impl<const BITS: u32> Table<BITS> {
    const VALUES: u64 = 1 << BITS;

    #[inline(always)]
    fn tag(key: u64) -> u64 {
        key.wrapping_mul(0x9e37_79b9_7f4a_7c15) & !(Self::VALUES - 1) | Self::VALUES
    }

    #[inline(always)]
    fn home(&self, tag: u64) -> usize {
        (tag >> (self.pairs.len().leading_zeros() + 1)) as usize
    }

    /// The index of the word that has this tag, or else of the one that it would get.
    #[inline(never)]
    fn place(&self, tag: u64) -> usize {
        let words = self.pairs.as_flattened();
        let mut places = (2 * self.home(tag)..words.len()).chain(0..words.len());
        let place = places.find(|at| words[*at] == 0 || words[*at] ^ tag < Self::VALUES);
        place.expect("some words are free")
    }

    /// The value if it is in the key's own pair, and else a number that is too large for one.
    #[inline(always)]
    pub(crate) fn at_home(&self, key: u64) -> u64 {
        let tag = Self::tag(key);
        let [first, second] = self.pairs[self.home(tag)];
        (first ^ tag).min(second ^ tag)
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: u64) -> Option<u16> {
        let mut value = self.at_home(key);
        if value >= Self::VALUES {
            let tag = Self::tag(key);
            value = self.pairs.as_flattened()[self.place(tag)] ^ tag;
        }
        (value < Self::VALUES).then_some(value as u16)
    }

    pub(crate) fn insert(&mut self, key: u64, value: u16) {
        debug_assert!(u64::from(value) < Self::VALUES);
        // While half of the words are free, most keys are in their own pairs.
        if self.len == self.pairs.len() {
            let larger = vec![[0; 2]; 2 * self.pairs.len()];
            let old = std::mem::replace(&mut self.pairs, larger);
            self.len = 0;
            let taken = old.into_iter().flatten().filter(|word| *word != 0);
            taken.for_each(|word| self.put(word));
        }
        self.put(Self::tag(key) | u64::from(value));
    }

    fn put(&mut self, word: u64) {
        let place = self.place(word);
        let old = std::mem::replace(&mut self.pairs.as_flattened_mut()[place], word);
        self.len += usize::from(old == 0);
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn clear(&mut self) {
        if std::mem::take(&mut self.len) > 0 {
            self.pairs.fill([0; 2]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::fingerprint::hash;

    proptest! {
        #[test]
        fn it_holds_what_a_map_would(pairs in vec((0..3000_u32, any::<u8>()), 0..3000)) {
            let (mut table, mut map) = (Table::<8>::default(), HashMap::new());
            for (key, value) in pairs {
                table.insert(hash(key), value.into());
                map.insert(key, u16::from(value));
            }
            prop_assert_eq!(table.len(), map.len());
            prop_assert!((0..3000).all(|key| table.get(hash(key)) == map.get(&key).copied()));
        }
    }
}
