//! A set of processes, by [`Identity::key`]. Nearly all have a rank, which takes far less room than an identity.

use rustc_hash::FxHashSet;
use triage_job::Identity;

#[derive(Clone, Default)]
pub(crate) struct Parties<'a> {
    ranks: FxHashSet<u32>,
    others: FxHashSet<Identity<'a>>,
}

impl<'a> Parties<'a> {
    pub(crate) fn contains(&self, who: Identity<'a>) -> bool {
        match who.rank {
            Some(rank) => self.ranks.contains(&rank),
            None => who.key().is_some_and(|key| self.others.contains(&key)),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ranks.is_empty() && self.others.is_empty()
    }
}

impl<'a> Extend<Identity<'a>> for Parties<'a> {
    fn extend<I: IntoIterator<Item = Identity<'a>>>(&mut self, whos: I) {
        for who in whos {
            match who.rank {
                Some(rank) => _ = self.ranks.insert(rank),
                None => self.others.extend(who.key()),
            }
        }
    }
}

impl<'a> FromIterator<Identity<'a>> for Parties<'a> {
    fn from_iter<I: IntoIterator<Item = Identity<'a>>>(whos: I) -> Self {
        let mut parties = Self::default();
        parties.extend(whos);
        parties
    }
}
