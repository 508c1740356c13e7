//! A process prints a line for each channel to each peer, and only the first and last over each transport are kept.
//! So within a chunk the later ones are counted, and the text of the last is taken at its end.

use std::{hash::BuildHasher, ops::Range};

use foldhash::fast::FixedState;
use rustc_hash::FxHashMap;
use triage_parser::uncoloured;

use crate::{
    Line, fingerprint,
    fold::{Kept, Kind, Repeats},
};

pub(super) const VIA: &[u8] = b" via ";

/// Equal for the INFO messages in which one `writer` says that a channel takes one path, which starts at `via`.
#[inline]
pub(super) fn key(message: &[u8], via: usize, writer: u64) -> Option<u64> {
    let path = message.get(via..)?.strip_prefix(VIA)?;
    is_channel(message).then(|| FixedState::with_seed(writer).hash_one(path))
}

#[inline]
pub(super) fn is_channel(message: &[u8]) -> bool {
    message.starts_with(b"Channel ")
}

#[derive(Clone)]
struct Counted {
    kind: Kind,
    times: u32,
    last: Range<usize>,
    number: u32,
}

impl Counted {
    #[inline(always)]
    fn note(&mut self, line: Look) {
        (self.times, self.last, self.number) = (self.times + 1, line.place, line.number);
    }
}

/// The channels of which this chunk has kept a line.
#[derive(Clone, Default)]
pub(in crate::sift) struct Channels {
    all: Vec<Counted>,
    /// Their numbers by their [`key`].
    numbers: FxHashMap<u64, usize>,
    /// And by the [`Look`] of their lines.
    looks: FxHashMap<u64, usize>,
    /// That of the last line's path, which the next one most often shares.
    path_length: usize,
}

/// A line as it is seen before anything is looked up. Each look-up would have to wait for the one before.
pub(super) struct Look<'a> {
    /// Of its head, and of its message's template.
    pub key: u64,
    pub message: &'a [u8],
    pub place: Range<usize>,
    pub number: u32,
}

impl Channels {
    pub(super) fn open(&mut self, key: u64, kind: Kind) {
        let (times, last, number) = Default::default();
        self.numbers.insert(key, self.all.len());
        self.all.push(Counted {
            kind,
            times,
            last,
            number,
        });
    }

    /// Tells whether the line was counted. Its path starts at `via`.
    pub(super) fn count(&mut self, key: u64, line: Look, via: usize) -> bool {
        let Some(&number) = self.numbers.get(&key) else {
            return false;
        };
        self.path_length = line.message.len() - via;
        self.looks
            .extend(self.key_of(&line).map(|key| (key, number)));
        self.all[number].note(line);
        true
    }

    /// The same, for a line that looks like one that was counted.
    #[inline(always)]
    pub(super) fn count_by_look(&mut self, line: Look) -> bool {
        let number = self.key_of(&line).and_then(|key| self.looks.get(&key));
        number.map(|number| self.all[*number].note(line)).is_some()
    }

    #[inline(always)]
    fn key_of(&self, Look { key, message, .. }: &Look) -> Option<u64> {
        let path = &message[message.len().checked_sub(self.path_length)?..];
        Some(fingerprint::of_bytes(path) ^ key)
    }

    /// `bytes` are those that the lines were counted in.
    pub(in crate::sift) fn pass_on(&mut self, bytes: &[u8], lines: &mut Repeats) {
        self.numbers.clear();
        self.looks.clear();
        for counted in self.all.drain(..).filter(|counted| counted.times > 0) {
            let text = uncoloured(&bytes[counted.last.clone()]);
            lines.keep_counted(Kept {
                kind: counted.kind,
                offset: counted.last.start as u64,
                line: Line {
                    number: counted.number.into(),
                    text: String::from_utf8_lossy(&text).trim_end().into(),
                    count: counted.times.into(),
                },
                before: None,
            });
        }
    }
}
