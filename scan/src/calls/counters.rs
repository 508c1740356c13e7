//! Adds up the calls of all chunks.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use triage_parser::{
    nccl::{Call, Operation, Stamp},
    timings::Timing,
};

use super::{CallTrack, ChunkCalls, Update};

const TAIL: usize = 48;
const CHECKPOINTS: usize = 16;
/// A power of two, as all later strides are.
const FIRST_STRIDE: u64 = 16;
/// Of one file. That is four communicators for each of 131,072 ranks.
const MAX_TRACKS: usize = 1 << 19;

/// A track while it grows.
#[derive(Default)]
struct Counter {
    track: CallTrack,
    tail: VecDeque<(u64, Call)>,
    checkpoints: Vec<(u64, u64, u64)>,
    hash: u64,
    /// How many more of its collectives the current chunk holds.
    to_come: u64,
}

impl Counter {
    /// The address now means a new communicator.
    fn restart(&mut self) {
        let track = &mut self.track;
        // One init has several lines.
        track.times.take_if(|_| track.count > 0);
        (track.count, track.last_transfer, self.hash) = (0, 0, 0);
        self.tail.clear();
        self.checkpoints.clear();
    }

    fn push(&mut self, line: u64, call: Call, stamp: Option<Stamp>) {
        let track = &mut self.track;
        if call.operation == Operation::PointToPoint {
            track.last_transfer = line;
            return;
        }
        track.count += 1;
        if let Some(stamp) = stamp {
            let times = track.times.get_or_insert_default();
            let at = times.ticks(stamp);
            times.calls.push(Timing {
                position: track.count,
                kind: Timing::kind(call.operation as u64, call.count),
                at,
                ..Timing::default()
            });
        }
        self.to_come -= 1;
        if self.to_come < TAIL as u64 {
            if self.tail.len() == TAIL {
                self.tail.pop_front();
            }
            self.tail.push_back((line, call));
        }
        // Spelled out because digests made on different hosts and releases must agree.
        let kind = [
            call.operation as u64,
            call.datatype.into(),
            call.reduction.into(),
            call.root as u32 as u64,
        ];
        for word in [
            call.count,
            kind[0] | kind[1] << 8 | kind[2] << 16 | kind[3] << 24,
        ] {
            self.hash = (self.hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        let stride = self
            .checkpoints
            .first()
            .map_or(FIRST_STRIDE, |first| first.0);
        if track.count & (stride - 1) == 0 {
            self.checkpoints.push((track.count, self.hash, line));
            if self.checkpoints.len() == CHECKPOINTS {
                self.checkpoints
                    .retain(|checkpoint| checkpoint.0.is_multiple_of(2 * stride));
            }
        }
    }

    fn finish(self) -> CallTrack {
        CallTrack {
            tail: self.tail.into_iter().collect(),
            checkpoints: self.checkpoints.into(),
            ..self.track
        }
    }
}

#[derive(Default)]
pub(crate) struct Calls {
    counters: Vec<Counter>,
    numbers: FxHashMap<u64, usize>,
    /// Calls that were not counted, because there were too many tracks.
    pub dropped: u64,
}

impl Calls {
    pub(crate) fn append(&mut self, chunk: ChunkCalls, first_line: u64) {
        let number = |(key, mut track): (u64, CallTrack)| {
            let (size, to_come) = (track.size, std::mem::take(&mut track.count));
            if self.counters.len() == MAX_TRACKS && !self.numbers.contains_key(&key) {
                return None;
            }
            let number = *self.numbers.entry(key).or_insert_with(|| {
                self.counters.push(Counter {
                    track,
                    ..Counter::default()
                });
                self.counters.len() - 1
            });
            let counter = &mut self.counters[number];
            (counter.track.size, counter.to_come) = (size.or(counter.track.size), to_come);
            Some(number)
        };
        let numbers: Vec<_> = chunk.tracks.into_iter().map(number).collect();
        for (number, line, update) in &chunk.calls {
            let Some(number) = numbers[*number as usize] else {
                self.dropped += 1;
                continue;
            };
            let counter = &mut self.counters[number];
            match *update {
                Update::Restart => counter.restart(),
                Update::Meet(stamp) => counter.track.times.get_or_insert_default().meet(stamp),
                Update::Call(call, stamp) => {
                    counter.push(first_line + u64::from(*line), call, stamp)
                }
            }
        }
    }

    pub(crate) fn finish(mut self) -> Vec<CallTrack> {
        self.counters
            .retain(|Counter { track, .. }| track.count > 0 || track.last_transfer > 0);
        let mut tracks = Vec::with_capacity(self.counters.len());
        tracks.extend(self.counters.into_iter().map(Counter::finish));
        tracks
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use proptest::{collection::vec, prelude::*};
    use triage_corpus::Corpus;

    use super::*;
    use crate::Scanner;

    static CORPUS: LazyLock<Corpus> = LazyLock::new(Corpus::built_in);

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]

        #[test]
        fn the_tail_is_the_last_calls_since_the_last_init(
            kinds in vec(prop_oneof![100 => Just("AllReduce"), 20 => Just("Send"), 1 => Just("")], 0..300),
            size in 1..30_000_usize,
        ) {
            let line = |kind: &&str| match *kind {
                "" => "a:1:1 [0] NCCL INFO comm 0x10 rank 0 nranks 2 cudaDev 0 - Init COMPLETE\n".into(),
                kind => format!(
                    "a:1:1 [0] NCCL INFO {kind}: opCount 0 sendbuff 0x1 recvbuff 0x2 count 4 datatype 9 op 0 root 0 \
                     comm 0x10 [nranks=2] stream 0x3\n"
                ),
            };
            let log: String = kinds.iter().map(line).collect();
            let scanner = Scanner::new(&CORPUS).with_chunk_size(size);
            let tracks = scanner.scan_text(String::new(), log.as_bytes()).calls;
            let kept = tracks.iter().flat_map(|track| track.tail.iter().rev());
            let since_init = kinds.iter().enumerate().rev().take_while(|(_, kind)| !kind.is_empty());
            let last = since_init.filter(|(_, kind)| **kind == "AllReduce").take(TAIL);
            prop_assert!(kept.map(|(line, _)| *line).eq(last.map(|(at, _)| at as u64 + 1)));
        }
    }
}
