//! The writers of an attempt: a few rows for each rank, however many lines it wrote.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::entry::{Entry, Writer};

pub(crate) struct Writers<'a> {
    /// By file.
    pub rows: Vec<Writer<'a>>,
    /// How many entries each row has.
    pub(super) counts: Vec<u32>,
    row_of_entry: Vec<u32>,
}

impl<'a> Writers<'a> {
    pub(super) fn of(entries: &[Entry<'a>]) -> Self {
        let (mut rows, mut counts, mut row_of_entry) =
            (Vec::new(), Vec::new(), Vec::with_capacity(entries.len()));
        let mut known = FxHashMap::default();
        for run in entries.chunk_by(|a, b| Arc::ptr_eq(&a.writer, &b.writer)) {
            let row = *known.entry(Arc::as_ptr(&run[0].writer)).or_insert_with(|| {
                rows.push(*run[0].writer);
                counts.push(0);
                rows.len() as u32 - 1
            });
            counts[row as usize] += run.len() as u32;
            row_of_entry.extend(run.iter().map(|_| row));
        }
        rows.shrink_to_fit();
        Self {
            rows,
            counts,
            row_of_entry,
        }
    }

    /// Each entry with what is known of its writer so far.
    pub(super) fn beside<'w>(
        &'w self,
        entries: &'w [Entry<'a>],
    ) -> impl Iterator<Item = (&'w Entry<'a>, &'w Writer<'a>)> + Clone {
        entries
            .iter()
            .zip(&self.row_of_entry)
            .map(|(entry, row)| (entry, &self.rows[*row as usize]))
    }

    pub(crate) fn hand_to(&self, entries: &mut [Entry<'a>]) {
        // The old writers are taken back and written over, or a large job would need room for both.
        let (nobody, mut shared) = (Arc::<Writer>::default(), Vec::new());
        for (entry, row) in entries.iter_mut().zip(&self.row_of_entry) {
            let old = std::mem::replace(&mut entry.writer, nobody.clone());
            if *row as usize == shared.len() {
                shared.push(old);
            }
        }
        for (old, row) in shared.iter_mut().zip(&self.rows) {
            *Arc::make_mut(old) = *row;
        }
        for (entry, row) in entries.iter_mut().zip(&self.row_of_entry) {
            entry.writer = shared[*row as usize].clone();
        }
    }
}
