//! A few things in their order, each with the first entry that says it. A tree would take twice the room on every host.

/// No host has nearly so many of anything.
pub(crate) const MOST: usize = 256;

/// Keys, each with the index of an entry.
pub struct Firsts<K>(Vec<(K, usize)>);

impl<K> Default for Firsts<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Ord> Firsts<K> {
    pub(crate) fn note(&mut self, key: K, entry: usize) {
        if let Err(place) = self.place(&key)
            && self.len() < MOST
        {
            self.0.reserve_exact(1);
            self.0.insert(place, (key, entry));
        }
    }

    fn place(&self, key: &K) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| own.cmp(key))
    }

    /// The entry that first says `key`.
    pub fn get(&self, key: &K) -> Option<&usize> {
        Some(&self.0[self.place(key).ok()?].1)
    }

    /// Each key with its entry.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &usize)> + Clone {
        self.0.iter().map(|(key, entry)| (key, entry))
    }

    /// From the least.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &K> + Clone {
        self.iter().map(|(key, _)| key)
    }

    /// The entries, in the order of their keys.
    pub fn values(&self) -> impl Iterator<Item = &usize> {
        self.iter().map(|(_, entry)| entry)
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_keeps_its_first_entry() {
        let mut firsts = Firsts::default();
        for (entry, key) in ["b", "a", "b", "c"].into_iter().enumerate() {
            firsts.note(key, entry);
        }
        assert!(firsts.iter().eq([(&"a", &1), (&"b", &0), (&"c", &3)]));
        assert_eq!((firsts.get(&"b"), firsts.get(&"d")), (Some(&0), None));
    }
}
