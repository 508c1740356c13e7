//! The processes of an attempt, each with the life that its lines show.

use rustc_hash::FxHashMap;
use triage_parser::nccl::{CommPhase, Event};

use crate::{
    entry::{Content, Entry, ProcessId, Stream, Writer},
    identity::Identity,
};

/// The part that a process plays in a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// A rank, or another process that lines name.
    Rank,
    /// A launcher or a scheduler, speaking of no single process.
    Supervisor,
    /// A kernel, speaking of no single process.
    Kernel,
    /// Whoever writes to a stream without a label: any of its ranks, their helpers or the batch script.
    Unlabelled,
}

/// How far a process got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Its lines do not say.
    #[default]
    Unknown,
    /// NCCL chose its interfaces.
    Bootstrap,
    /// It began to create a communicator.
    Init,
    /// It has one.
    Ready,
    /// It called collectives, or printed progress.
    Working,
}

/// One process, or all that cannot be told apart in one stream.
#[derive(Clone, Debug)]
pub struct Process<'a> {
    /// All that is known of who it is.
    pub who: Identity<'a>,
    /// What it is to the job.
    pub part: Part,
    /// The index of the first that it wrote, or that a launcher or the kernel wrote about it.
    pub first_entry: usize,
    /// The furthest that it got.
    pub stage: Stage,
    /// How it closed a communicator, if it did. An abort outweighs a destroy.
    pub closed: Option<CommPhase>,
    /// The index of its last `Init COMPLETE`.
    pub last_ready: Option<usize>,
}

/// Gives each writer its process.
pub(crate) fn identify<'a>(writers: &mut [Writer<'a>]) -> Vec<Process<'a>> {
    let mut processes = Vec::new();
    // Nearly all have a rank, which takes far less room than another key.
    let mut by_rank = FxHashMap::default();
    let mut others = FxHashMap::<(Part, Identity, Stream), ProcessId>::default();
    for writer in writers {
        let key = match writer.who.key() {
            Some(key) => (Part::Rank, key, Stream::default()),
            None if writer.is_kernel => (Part::Kernel, Identity::default(), writer.stream),
            None if writer.supervisor.is_some() => {
                (Part::Supervisor, Identity::default(), writer.stream)
            }
            None => (Part::Unlabelled, Identity::default(), writer.stream),
        };
        let new = || {
            let (who, part) = (writer.who, key.0);
            let (stage, closed, last_ready) = Default::default();
            processes.push(Process {
                who,
                part,
                first_entry: usize::MAX,
                stage,
                closed,
                last_ready,
            });
            ProcessId(processes.len() as u32 - 1)
        };
        writer.process = *match writer.who.rank {
            Some(rank) => by_rank.entry(rank).or_insert_with(new),
            None => others.entry(key).or_insert_with(new),
        };
        let process = &mut processes[writer.process.0 as usize];
        (process.who.host, process.who.pid) = (
            process.who.host.or(writer.who.host),
            process.who.pid.or(writer.who.pid),
        );
    }
    processes.shrink_to_fit();
    processes
}

/// Reads each process's life from its entries.
pub(crate) fn follow(processes: &mut [Process], entries: &[Entry]) {
    for (index, entry) in entries.iter().enumerate() {
        let process = &mut processes[entry.writer.process.0 as usize];
        process.first_entry = process.first_entry.min(index);
        let stage = match entry.content {
            Content::Event(Event::Comm(comm)) => process.record(comm.phase, index),
            Content::Event(Event::Bootstrap(_) | Event::Network(_) | Event::Sockets(_)) => {
                Stage::Bootstrap
            }
            Content::Progress(ref progress) if progress.is_own_work() => Stage::Working,
            Content::Watchdog(_) => Stage::Working,
            _ => Stage::Unknown,
        };
        process.stage = process.stage.max(stage);
    }
}

impl Process<'_> {
    /// Whether NCCL began to start in it, and no communicator came of that.
    pub fn stopped_in_init(&self) -> bool {
        self.part == Part::Rank && matches!(self.stage, Stage::Bootstrap | Stage::Init)
    }

    fn record(&mut self, phase: CommPhase, index: usize) -> Stage {
        match phase {
            CommPhase::Started => Stage::Init,
            CommPhase::Ready => {
                self.last_ready = Some(index);
                Stage::Ready
            }
            CommPhase::Aborted => {
                self.closed = Some(phase);
                Stage::Unknown
            }
            CommPhase::Destroyed => {
                self.closed = self.closed.or(Some(phase));
                Stage::Working
            }
        }
    }
}
