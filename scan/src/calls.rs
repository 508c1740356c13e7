//! Counts COLL lines for each process and communicator, in constant space.

mod counters;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use triage_parser::{
    nccl::{Call, Operation, Stamp, Writer},
    timings::Timings,
};

pub(crate) use self::counters::Calls;
use crate::fingerprint::hash;

const MEETINGS: usize = 2;

/// The collectives that one process called on one communicator. Sends and receives are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallTrack {
    /// As NCCL's prefix gives it. None where that was cut off.
    pub host: Option<Arc<str>>,
    /// As NCCL's prefix gives it. None where that was cut off.
    pub pid: Option<u32>,
    /// The communicator's address.
    pub comm: u64,
    /// The communicator's number of ranks, where the lines print it.
    pub size: Option<u32>,
    /// How many collectives it called.
    pub count: u64,
    /// The last calls, with their line numbers.
    pub tail: Box<[(u64, Call)]>,
    /// A hash of the first so many calls, and the line of the last of them. They show a difference before the tail.
    pub checkpoints: Box<[(u64, u64, u64)]>,
    /// The line of the last send or receive, or 0.
    pub last_transfer: u64,
    /// Where the lines have times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<Box<CallTimes>>,
}

/// The times on the lines of one [`CallTrack`], in ticks from the midnight before the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallTimes {
    /// The last moments of init, which all ranks of the communicator share.
    pub meetings: Vec<i64>,
    /// The ticks in one unit of a stamp's last digit.
    pub precision: u32,
    /// Of the latest calls.
    pub calls: Timings,
}

impl CallTimes {
    fn ticks(&mut self, stamp: Stamp) -> i64 {
        self.precision = stamp.precision;
        stamp.ticks_near(self.calls.last_at().or(self.meetings.last().copied()))
    }

    fn meet(&mut self, stamp: Stamp) {
        let ticks = self.ticks(stamp);
        self.meetings
            .drain(..self.meetings.len().saturating_sub(MEETINGS - 1));
        self.meetings.push(ticks);
    }
}

/// What one line does to its track.
#[derive(Clone, Copy)]
enum Update {
    Restart,
    Meet(Stamp),
    Call(Call, Option<Stamp>),
}

/// What a line of a communicator's init did, so that it can be done again.
#[derive(Clone)]
pub(crate) struct Init {
    key: u64,
    track: CallTrack,
    update: Update,
}

/// The calls in one chunk.
#[derive(Default)]
pub(crate) struct ChunkCalls {
    /// Each counts only this chunk's collectives.
    tracks: Vec<(u64, CallTrack)>,
    numbers: FxHashMap<u64, u32>,
    /// The last of those that was looked up. Calls come in runs.
    last: Option<(u64, u32)>,
    calls: Vec<(u32, u32, Update)>,
}

pub(crate) fn process_key(writer: Writer) -> u64 {
    hash((writer.host, writer.pid))
}

impl ChunkCalls {
    /// How many calls, inits and meetings were pushed.
    pub(crate) fn updates(&self) -> usize {
        self.calls.len()
    }

    /// What was pushed after so many [`Self::updates`], unless a call is among it.
    pub(crate) fn inits_since(&self, updates: usize) -> Option<Box<[Init]>> {
        let init = |&(number, _, update): &(u32, u32, Update)| {
            let (key, track) = &self.tracks[number as usize];
            let is_init = !matches!(update, Update::Call(..));
            is_init.then(|| Init {
                key: *key,
                track: track.clone(),
                update,
            })
        };
        self.calls[updates..].iter().map(init).collect()
    }

    pub(crate) fn push_again(&mut self, inits: &[Init], line: u32) {
        for Init { key, track, update } in inits {
            let number = *self.numbers.entry(*key).or_insert_with(|| {
                self.tracks.push((
                    *key,
                    CallTrack {
                        size: None,
                        count: 0,
                        ..track.clone()
                    },
                ));
                self.tracks.len() as u32 - 1
            });
            if matches!(update, Update::Restart) {
                self.tracks[number as usize].1.size = track.size;
            }
            self.calls.push((number, line, *update));
        }
    }

    /// Gives a time to the call that was just pushed, if that is on `line`.
    #[inline]
    pub(crate) fn stamp_last_call(&mut self, line: u32, stamp: impl FnOnce() -> Option<Stamp>) {
        // Of messages that are glued together, only the first is behind the line's stamp.
        let is_alone = !matches!(self.calls[..], [.., (_, before, _), _] if before == line);
        if let Some((_, last, Update::Call(_, time))) = self.calls.last_mut()
            && *last == line
            && is_alone
        {
            *time = time.or_else(stamp);
        }
    }

    pub(crate) fn push_meeting(&mut self, writer: Writer, comm: u64, line: u32, stamp: Stamp) {
        let number = self.track(process_key(writer), || writer, comm);
        self.calls.push((number, line, Update::Meet(stamp)));
    }

    /// A `call` of `None` is an init line.
    pub(crate) fn push(
        &mut self,
        writer: Writer,
        comm: u64,
        size: Option<u32>,
        line: u32,
        call: Option<Call>,
    ) {
        self.push_known(process_key(writer), || writer, comm, size, line, call);
    }

    /// `process` is the [`process_key`] of `writer`.
    #[inline]
    pub(crate) fn push_known<'w>(
        &mut self,
        process: u64,
        writer: impl FnOnce() -> Writer<'w>,
        comm: u64,
        size: Option<u32>,
        line: u32,
        call: Option<Call>,
    ) {
        let number = self.track(process, writer, comm);
        let track = &mut self.tracks[number as usize].1;
        track.size = size.or(track.size);
        track.count += u64::from(call.is_some_and(|it| it.operation != Operation::PointToPoint));
        let update = call.map_or(Update::Restart, |call| Update::Call(call, None));
        self.calls.push((number, line, update));
    }

    #[inline]
    fn track<'w>(&mut self, process: u64, writer: impl FnOnce() -> Writer<'w>, comm: u64) -> u32 {
        let key = hash((process, comm));
        match self.last {
            Some((last, number)) if last == key => number,
            _ => {
                let known = self.numbers.get(&key).copied();
                let number = known.unwrap_or_else(|| self.new_track(key, writer(), comm));
                self.last = Some((key, number));
                number
            }
        }
    }

    fn new_track(&mut self, key: u64, writer: Writer, comm: u64) -> u32 {
        let last = self.tracks.last().and_then(|(_, track)| track.host.clone());
        let host = last
            .filter(|last| Some(&**last) == writer.host)
            .or_else(|| writer.host.map(Arc::from));
        let track = CallTrack {
            host,
            pid: writer.pid,
            comm,
            ..CallTrack::default()
        };
        let number = self.tracks.len() as u32;
        self.tracks.push((key, track));
        self.numbers.insert(key, number);
        number
    }
}
