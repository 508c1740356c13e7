//! A process prints a line for each channel to each peer, and only the first and last over each transport are kept.
//! So within a chunk the later ones are counted, and the text of the last is taken at its end.

use std::{hash::BuildHasher, ops::Range};

use foldhash::fast::FixedState;
use rustc_hash::FxHashMap;
use triage_parser::uncoloured;

use crate::{
    Line,
    fold::{Kept, Kind, Repeats},
};

pub(super) const VIA: &[u8] = b" via ";

/// Equal for the INFO messages in which one `writer` says that a channel takes one path, which starts at `via`.
#[inline]
pub(super) fn key(message: &[u8], via: usize, writer: u64) -> Option<u64> {
    let path = message.get(via..)?.strip_prefix(VIA)?;
    let is_channel = message.starts_with(b"Channel ");
    is_channel.then(|| FixedState::with_seed(writer).hash_one(path))
}

#[derive(Clone)]
struct Counted {
    kind: Kind,
    times: u32,
    last: Range<usize>,
    number: u32,
}

/// By their [`key`], the channels of which this chunk has kept a line.
#[derive(Clone, Default)]
pub(in crate::sift) struct Channels(FxHashMap<u64, Counted>);

impl Channels {
    pub(super) fn open(&mut self, key: u64, kind: Kind) {
        let (times, last, number) = Default::default();
        let counted = Counted {
            kind,
            times,
            last,
            number,
        };
        self.0.insert(key, counted);
    }

    /// Tells whether the line was counted.
    #[inline]
    pub(super) fn count(&mut self, key: u64, line: Range<usize>, number: u32) -> bool {
        let Some(counted) = self.0.get_mut(&key) else {
            return false;
        };
        (counted.times, counted.last, counted.number) = (counted.times + 1, line, number);
        true
    }

    /// `bytes` are those that the lines were counted in.
    pub(in crate::sift) fn pass_on(&mut self, bytes: &[u8], lines: &mut Repeats) {
        for (_, counted) in self.0.drain().filter(|(_, counted)| counted.times > 0) {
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
