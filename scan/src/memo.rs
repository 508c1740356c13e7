//! What is remembered of lines, by their fingerprints.
//!
//! The values stand in the order in which they were met, which is the order in which a log mostly repeats them.

use std::ops::{Index, IndexMut};

use crate::table::Table;

/// Values by key, numbered from 0 in the order of their coming.
#[derive(Clone)]
pub(crate) struct Memo<T> {
    numbers: Table<{ u16::BITS }>,
    values: Vec<(u64, T)>,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self {
            numbers: Table::default(),
            values: Vec::new(),
        }
    }
}

impl<T> Memo<T> {
    #[inline(always)]
    pub(crate) fn find(&self, key: u64) -> Option<(usize, &T)> {
        let number = usize::from(self.numbers.get(key)?);
        let (own, value) = &self.values[number];
        (*own == key).then_some((number, value))
    }

    /// Like [`Self::find`], but it misses a few.
    #[inline(always)]
    pub(crate) fn at_a_glance(&mut self, key: u64) -> Option<&mut T> {
        let (own, value) = self.values.get_mut(self.numbers.at_home(key) as usize)?;
        (*own == key).then_some(value)
    }

    /// Adds a key that it lacks, and tells whether there was room.
    pub(crate) fn insert(&mut self, key: u64, value: T) -> bool {
        let Ok(number) = self.values.len().try_into() else {
            return false;
        };
        self.numbers.insert(key, number);
        self.values.push((key, value));
        true
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    /// Empties it, and gives the values in their order.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> {
        self.numbers.clear();
        self.values.drain(..).map(|(_, value)| value)
    }
}

impl<T> Index<usize> for Memo<T> {
    type Output = T;

    fn index(&self, number: usize) -> &T {
        &self.values[number].1
    }
}

impl<T> IndexMut<usize> for Memo<T> {
    fn index_mut(&mut self, number: usize) -> &mut T {
        &mut self.values[number].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_is_found_until_there_is_no_room() {
        let (mut memo, room) = (Memo::default(), 1_u64 << u16::BITS);
        assert!((0..room).all(|value| memo.insert(value << 20, value)));
        assert!(!memo.insert(1, 0) && memo.find(1).is_none());
        assert!((0..room).all(|value| memo.find(value << 20) == Some((value as usize, &value))));
        assert!(memo.drain().eq(0..room));
        assert!(memo.find(0).is_none());
    }
}
