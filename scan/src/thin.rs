//! In a large job, leaves out the lines of a good start-up that say nothing new about a process or its host.
//!
//! The processes on one GPU of each host lead, and keep what they say of the host. The others keep what is their own.

mod own_files;

use std::num::NonZeroU32;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use triage_parser::{
    nccl::{Comm, CommPhase, Event, Transport, Writer},
    remarks::ChannelEnd,
};

pub use self::own_files::{StartUp, repeated_lines};
use crate::{Line, fingerprint::hash, fold::Kept};

/// A job is large from so many ranks.
pub(crate) const LARGE_JOB: u32 = 1024;

/// A line that every process prints as it starts or ends.
#[derive(Clone, Copy)]
pub(crate) struct Routine {
    host: u64,
    pid: u32,
    /// The address of its communicator, if it is about one.
    comm: u64,
    /// Equal for lines that say the same, and for both lines of one init.
    what: u64,
    topic: Topic,
}

#[derive(Clone, Copy, PartialEq)]
enum Topic {
    /// A version or a setting, which does not tell how far the process is.
    Setup,
    /// A step that is the same for the whole host.
    Step,
    /// Such a step, of which only the last of a kind is of use.
    Layout,
    Started,
    Ready {
        size: u32,
        gpu: u16,
        /// A part of its `commId`, which tells it from those of other attempts.
        id: Option<NonZeroU32>,
    },
    Closed(CommPhase),
    LocalChannel,
    NetworkChannel,
    /// Of a back-trace.
    Frame,
    /// One that stands right below another of its process.
    OuterFrame,
}

impl Routine {
    pub(crate) fn of(writer: Writer, event: Event) -> Option<Self> {
        let (topic, what) = match event {
            Event::Version(_) | Event::Setting { .. } => (Topic::Setup, hash(event)),
            Event::Bootstrap(_)
            | Event::Sockets(_)
            | Event::Hcas { .. }
            | Event::Network(_)
            | Event::Connected => (Topic::Step, hash(event)),
            Event::Layout { .. } => (Topic::Layout, hash(event)),
            Event::Channel(Transport::Network { .. }) => (Topic::NetworkChannel, hash(event)),
            Event::Channel(_) => (Topic::LocalChannel, hash(event)),
            Event::Trace(_) => (Topic::Frame, hash(event)),
            Event::Comm(comm) => {
                let topic = match comm.phase {
                    CommPhase::Started => Topic::Started,
                    CommPhase::Ready => Topic::Ready {
                        size: comm.size,
                        gpu: hash((comm.bus, comm.device)) as u16,
                        id: comm.id().and_then(|id| NonZeroU32::new(id as u32)),
                    },
                    CommPhase::Aborted | CommPhase::Destroyed => Topic::Closed(comm.phase),
                };
                let phase = CommPhase::Ready;
                (topic, hash(Comm { phase, ..comm }))
            }
            _ => return None,
        };
        Some(Self {
            host: hash(writer.host?),
            pid: writer.pid?,
            comm: if let Event::Comm(comm) = event {
                comm.pointer
            } else {
                0
            },
            what,
            topic,
        })
    }
}

/// A process that has a communicator of a large job.
struct Process {
    leads: bool,
    id: Option<NonZeroU32>,
    has_step: bool,
    has_channel: bool,
    /// A hash of all its back-traces.
    frames: u64,
    ending: Ending,
}

/// What a routine line adds to the later ones of its process.
enum Worth {
    Nothing,
    /// Something of the process itself.
    Own,
    /// Only this about its host.
    Hosts(u64),
}

impl Process {
    /// Takes its lines from the last to the first.
    fn weigh(
        &mut self,
        Routine {
            host,
            pid,
            what,
            topic,
            ..
        }: Routine,
        line: &mut Line,
        said_later: &mut FxHashSet<(u64, u32, u64)>,
    ) -> Worth {
        let mut is_last = |what| said_later.insert((host, pid, what));
        let own_if = |is_news| if is_news { Worth::Own } else { Worth::Nothing };
        let hosts_if = |is_hosts| {
            if is_hosts {
                Worth::Hosts(what)
            } else {
                Worth::Own
            }
        };
        let worth = match topic {
            Topic::Setup => return Worth::Hosts(what),
            // The innermost frame still shows that the error was returned.
            Topic::Frame => return Worth::Own,
            Topic::OuterFrame => return Worth::Hosts(self.frames),
            Topic::Closed(_) => {
                let Some(count) = self.ending.lines() else {
                    return Worth::Own;
                };
                line.count = count;
                return own_if(is_last(hash("closed")));
            }
            Topic::Layout | Topic::LocalChannel if !is_last(what) => Worth::Nothing,
            Topic::Step | Topic::Layout => hosts_if(self.has_step),
            Topic::LocalChannel => hosts_if(self.has_channel),
            Topic::Started => own_if(!said_later.contains(&(host, pid, what))),
            Topic::Ready { .. } => {
                is_last(what);
                Worth::Own
            }
            Topic::NetworkChannel => {
                let receives = ChannelEnd::parse(&line.text).map(|end| end.receives);
                own_if(is_last(hash((what, receives))))
            }
        };
        self.has_step = true;
        self.has_channel |= matches!(topic, Topic::LocalChannel | Topic::NetworkChannel);
        worth
    }
}

/// How a process closed its communicators.
#[derive(Default)]
struct Ending {
    open: FxHashSet<u64>,
    /// That of all its closing lines, and how many they are.
    closed: Option<(CommPhase, u64)>,
    is_untidy: bool,
}

impl Ending {
    fn note(&mut self, Routine { topic, comm, .. }: Routine, count: u64) {
        match topic {
            Topic::Started | Topic::Ready { .. } => {
                self.is_untidy |= self.closed.is_some();
                self.open.insert(comm);
            }
            Topic::Closed(phase) => {
                let (first, lines) = self.closed.get_or_insert((phase, 0));
                self.is_untidy |= *first != phase;
                *lines += count;
                self.open.remove(&comm);
            }
            _ => {}
        }
    }

    /// How many lines its last closing line can stand for, if it closed all alike and opened none after.
    fn lines(&self) -> Option<u64> {
        let (_, lines) = self.closed?;
        (self.open.is_empty() && !self.is_untidy).then_some(lines)
    }
}

fn routines(lines: &[Kept]) -> impl Iterator<Item = Routine> {
    lines.iter().filter_map(|kept| kept.kind.routine)
}

/// `lines` are in the order of their log.
pub(crate) fn thin(lines: &mut Vec<Kept>, large_job: u32) -> Option<StartUp> {
    let (mut processes, mut leading_gpus) = (FxHashMap::default(), FxHashMap::default());
    for routine in routines(lines) {
        if let Topic::Ready { size, gpu, id } = routine.topic
            && size >= large_job
        {
            let leads = *leading_gpus.entry(routine.host).or_insert(gpu) == gpu;
            processes
                .entry((routine.host, routine.pid))
                .or_insert(Process {
                    leads,
                    id,
                    has_step: false,
                    has_channel: false,
                    frames: 0,
                    ending: Ending::default(),
                });
        }
    }
    if processes.is_empty() {
        return None;
    }
    let mut tracing = None;
    for Kept { kind, line, .. } in lines.iter_mut() {
        let above = tracing.take();
        if let Some(routine) = &mut kind.routine
            && let Some(process) = processes.get_mut(&(routine.host, routine.pid))
        {
            process.ending.note(*routine, line.count);
            if routine.topic == Topic::Frame {
                process.frames = hash((process.frames, routine.what));
                tracing = Some((routine.host, routine.pid));
                if above == tracing {
                    routine.topic = Topic::OuterFrame;
                }
            }
        }
    }
    let leaders = || processes.iter().filter(|(_, process)| process.leads);
    let mut said_by_leaders: Vec<_> = routines(lines)
        .filter(|it| processes.get(&(it.host, it.pid)).is_some_and(|it| it.leads))
        .map(|it| hash((it.host, it.what)))
        .chain(leaders().map(|((host, _), leader)| hash((host, leader.frames))))
        .collect();
    said_by_leaders.sort_unstable();
    said_by_leaders.dedup();
    let company = leaders()
        .next()
        .filter(|_| processes.len() == 1)
        .and_then(|((host, _), alone)| Some(hash((host, alone.id?))));

    // Backwards, because a process's last step and last channel tell where it stopped.
    let mut said_later = FxHashSet::with_capacity_and_hasher(lines.len(), FxBuildHasher);
    let mut of_the_host = Vec::new();
    lines.reverse();
    lines.retain_mut(|Kept { kind, line, .. }| {
        let Some(routine @ Routine { host, pid, .. }) = kind.routine else {
            return true;
        };
        let Some(process) = processes.get_mut(&(host, pid)) else {
            return true;
        };
        match process.weigh(routine, line, &mut said_later) {
            Worth::Nothing => false,
            Worth::Own => true,
            Worth::Hosts(what) => {
                let what = hash((host, what));
                of_the_host.extend(company.and(Some((line.number, what))));
                process.leads || said_by_leaders.binary_search(&what).is_err()
            }
        }
    });
    lines.reverse();
    Some(StartUp {
        company: company?,
        said: said_by_leaders.as_slice().into(),
        of_the_host: of_the_host.into_iter().rev().collect(),
    })
}
