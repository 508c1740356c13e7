//! torchrun's summary names a process over three lines, which mean nothing apart. So they are folded as one.

use rustc_hash::FxHashMap;

use crate::{fingerprint::hash, fold::Kept, select::FIRST_OF_ERRORS};

/// A block has three lines, but those of hosts that share a stream may come in turns.
const MAX_BLOCK: usize = 8;

/// Where in its block a line stands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InBlock {
    Within,
    Last,
}

/// The block that each writer has begun.
#[derive(Default)]
pub(crate) struct Blocks(FxHashMap<u64, Vec<Kept>>);

impl Blocks {
    /// Takes the lines of a log in their order, and gives each to `keep` once its kind is known.
    pub(crate) fn pass(&mut self, line: Kept, mut keep: impl FnMut(Kept)) {
        let Some(place) = line.kind.in_block else {
            return keep(line);
        };
        let writer = line.kind.writer;
        let block = self.0.entry(writer).or_default();
        block.push(line);
        if place == InBlock::Within && block.len() < MAX_BLOCK {
            return;
        }
        let key = block.iter().fold(0, |key, it| hash((key, it.kind.key)));
        for (number, mut line) in block.drain(..).enumerate() {
            let kind = &mut line.kind;
            // One writer may speak for every rank, so each line of a block has a limit of its own.
            kind.writer = hash((writer, number));
            (kind.key, kind.first) = (hash((key, number)), FIRST_OF_ERRORS);
            keep(line);
        }
    }

    /// The lines of the blocks that never ended.
    pub(crate) fn finish(self) -> impl Iterator<Item = Kept> {
        self.0.into_values().flatten()
    }
}
