//! Joins the init lines of all processes into communicators.

use std::{hash::BuildHasher, ops::Deref};

use rustc_hash::{FxBuildHasher, FxHashMap};
use triage_parser::nccl::{Bond, Comm, CommPhase, Event, Packed};

use crate::{
    entry::{Content, Entry, Writer},
    identity::Identity,
};

/// A NCCL communicator. `W` points to a [`Writer`].
pub struct Communicator<W> {
    /// How many ranks it has.
    pub size: u32,
    /// Those whose lines are here, by their ranks in it.
    pub members: Vec<Member<W>>,
    /// False where old versions print no id and several communicators of this size cannot be told apart.
    pub is_distinct: bool,
}

/// One rank of a communicator.
pub struct Member<W> {
    pub(crate) writer: W,
    /// Within the communicator.
    pub rank: u32,
    /// The communicator's address in that process.
    pub pointer: u64,
    /// Its init completed.
    pub was_ready: bool,
    /// Its process has used the address again, for a later communicator.
    pub is_replaced: bool,
    /// The furthest that it got.
    pub phase: CommPhase,
    /// The index of the entry that says so.
    pub entry: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Id(u64),
    /// The parent's index, its count of splits and the colour.
    Split(u32, u32, i32),
    Unknown,
}

/// What one process has joined so far.
#[derive(Default)]
struct Joined {
    /// Each address, to its communicator and its place among the members.
    open: FxHashMap<u64, (u32, u32)>,
    /// How many communicators of one identity a GPU has joined: some ids repeat, and then order tells them apart.
    counts: FxHashMap<(Option<u8>, Key, u32), u32>,
    has_closed: bool,
}

impl<'a, W: Deref<Target = Writer<'a>>> Member<W> {
    /// Its process.
    pub fn who(&self) -> Identity<'a> {
        self.writer.who
    }

    fn reach(&mut self, phase: CommPhase, entry: usize) {
        (self.phase, self.entry) = (phase, entry);
        self.was_ready |= phase != CommPhase::Aborted;
    }
}

/// Takes every entry of an attempt, each with who wrote it.
pub(crate) fn join<'e, 'a: 'e, W: Deref<Target = Writer<'a>>>(
    entries: impl Iterator<Item = (&'e Entry<'a>, W)> + Clone,
) -> Vec<Communicator<W>> {
    let lines = entries
        .enumerate()
        .filter_map(|(index, (entry, writer))| match &entry.content {
            Content::Event(Event::Comm(comm)) => Some((index, entry, writer, comm)),
            _ => None,
        });
    // A process is forgotten after its last line, so that a large job needs room for few.
    let key = |who: Identity| FxBuildHasher.hash_one((who.host, who.pid));
    let last_lines: FxHashMap<_, _> = lines
        .clone()
        .map(|(index, _, writer, _)| (key(writer.who), index))
        .collect();
    let mut communicators: Vec<Communicator<W>> = Vec::new();
    let mut indices = FxHashMap::default();
    let mut processes = FxHashMap::<_, Joined>::default();
    for (
        index,
        entry,
        writer,
        &Comm {
            phase,
            pointer,
            rank,
            size,
            device,
            bond,
            ..
        },
    ) in lines
    {
        let who = writer.who;
        let Joined {
            open,
            counts,
            has_closed,
        } = processes.entry((who.host, who.pid)).or_default();
        // In a large job, the scanner keeps one line for all that a process closed at its end.
        let closes_all = phase > CommPhase::Ready && entry.is_folded && !*has_closed;
        *has_closed |= phase > CommPhase::Ready;
        for (communicator, member) in open.values().filter(|_| closes_all) {
            communicators[*communicator as usize].members[*member as usize].reach(phase, index);
        }
        let earlier = open.get(&pointer).map(|(communicator, member)| {
            &mut communicators[*communicator as usize].members[*member as usize]
        });
        match earlier {
            Some(member)
                if member.rank == rank && (phase > member.phase || phase > CommPhase::Ready) =>
            {
                member.reach(phase, index);
            }
            _ => {
                if let Some(member) = earlier {
                    member.is_replaced = true;
                }
                let identity = match bond {
                    Some(Bond::Id(Packed(id))) => Key::Id(id),
                    Some(Bond::Split(Packed((parent, count, colour)))) => {
                        open.get(&parent).map_or(Key::Unknown, |(parent, _)| {
                            Key::Split(*parent, count, colour)
                        })
                    }
                    None => Key::Unknown,
                };
                let order = counts.entry((device, identity, size)).or_default();
                *order += 1;
                let number = *indices.entry((identity, size, *order)).or_insert_with(|| {
                    communicators.push(Communicator {
                        size,
                        members: Vec::new(),
                        is_distinct: true,
                    });
                    communicators.len() - 1
                });
                let members = &mut communicators[number].members;
                open.insert(pointer, (number as u32, members.len() as u32));
                let was_ready = phase != CommPhase::Started;
                members.push(Member {
                    writer,
                    rank,
                    pointer,
                    was_ready,
                    is_replaced: false,
                    phase,
                    entry: index,
                });
            }
        }
        if last_lines[&key(who)] == index {
            processes.remove(&(who.host, who.pid));
        }
    }
    for ((identity, ..), number) in indices {
        let communicator = &mut communicators[number];
        communicator.members.shrink_to_fit();
        communicator
            .members
            .sort_by_key(|member| (member.rank, member.who()));
        let repeats = communicator
            .members
            .windows(2)
            .any(|pair| pair[0].rank == pair[1].rank);
        communicator.is_distinct = identity != Key::Unknown || !repeats;
    }
    communicators
}
