//! The INFO messages that describe a job. Those that describe a failure belong to the corpus.

use std::num::NonZeroU32;

use nom::{
    Parser,
    branch::alt,
    bytes::complete::{tag, take_till, take_till1},
    character::complete::{char, digit1, i32, u8, u32},
    combinator::{opt, rest},
    sequence::{delimited, preceded, terminated},
};

use super::{Call, Version};
use crate::grammar::{Fields, after, around, field, hex, rank, start, word};

/// What one of NCCL's INFO messages says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event<'a> {
    /// The banner of NCCL or RCCL.
    Version(Version),
    /// NCCL read one of its variables.
    Setting {
        /// With its `NCCL_` or `RCCL_`.
        name: &'a str,
        /// Without the full stop that follows a number.
        value: &'a str,
    },
    /// Lists for [`super::Interface::list`].
    Bootstrap(&'a str),
    /// The interfaces of the socket transport, listed likewise.
    Sockets(&'a str),
    /// A list for [`super::Hca::list`], and the interface of their side channel.
    Hcas {
        /// The RDMA ports in use.
        ports: &'a str,
        /// What follows `OOB`.
        side_channel: &'a str,
    },
    /// The name of the network that NCCL chose, such as `IB` or `Socket`.
    Network(&'a str),
    /// The `Bootstrap timings` line, which a rank prints once it has met the others.
    BootstrapDone,
    /// A communicator began or ended.
    Comm(Comm),
    /// NCCL worked out where a communicator's ranks are.
    Layout {
        /// How many hosts it spans.
        nodes: u32,
    },
    /// A channel to a peer was set up over this transport.
    Channel(Transport<'a>),
    /// `Connected all rings`, or the like.
    Connected,
    /// GPUDirect is off for a GPU and an HCA, being `distance` apart where `limit` is allowed, if that is why.
    NoGpuDirect {
        /// The distance and the limit, as NCCL's path types.
        distance: Option<(u8, u8)>,
    },
    /// A COLL line.
    Call {
        /// The operation and its arguments.
        call: Call,
        /// The communicator's address.
        comm: u64,
        /// Its number of ranks, where the line prints it.
        size: Option<u32>,
    },
    /// An error passed through this frame.
    Trace(Trace<'a>),
}

/// A point in the life of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CommPhase {
    /// `Init START`.
    Started,
    /// `Init COMPLETE`.
    Ready,
    /// `Abort START` or `Abort COMPLETE`.
    Aborted,
    /// `Destroy COMPLETE`.
    Destroyed,
}

/// One rank's line on the start or the end of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Comm {
    /// What became of it.
    pub phase: CommPhase,
    /// An address in one process, reused after the communicator ends.
    pub pointer: u64,
    /// In this communicator, so not always global.
    pub rank: u32,
    /// Its number of ranks.
    pub size: u32,
    /// The CUDA device's number in that process.
    pub device: Option<u8>,
    /// The PCI address of its GPU, as [`pci_device`] gives it.
    pub bus: Option<NonZeroU32>,
    /// What its ranks have in common. Not every line tells.
    pub bond: Option<Bond>,
}

impl Comm {
    /// The `commId`, if the line has it.
    pub fn id(&self) -> Option<u64> {
        match self.bond? {
            Bond::Id(Packed(id)) => Some(id),
            Bond::Split(_) => None,
        }
    }
}

/// What tells the ranks of one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bond {
    /// Its `commId`.
    Id(Packed<u64>),
    /// Without one: the parent's address, the parent's count of splits or 0 if it is not printed, and the colour.
    Split(Packed<(u64, u32, i32)>),
}

/// A value with no padding, because the largest jobs hold half a million [`Comm`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed)]
pub struct Packed<T: Copy>(pub T);

/// What a channel runs over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Transport<'a> {
    /// Straight from GPU to GPU, over NVLink or PCIe.
    PeerToPeer,
    /// Through the host's memory.
    SharedMemory,
    /// Through a network, or CollNet.
    Network {
        /// Such as `IB` or `Socket`.
        name: &'a str,
        /// The adapter's number in NCCL's list, as in [`super::Hca::index`].
        device: Option<u32>,
        /// The line says `GDRDMA`: the adapter reaches the GPU's memory itself.
        gpu_direct: bool,
    },
}

/// One frame of the back-trace that follows an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Trace<'a> {
    /// One of NCCL's source files.
    pub file: &'a str,
    /// The line in that file.
    pub line: u32,
    /// The number of the `ncclResult_t` that was returned.
    pub result: u8,
}

impl<'a> Event<'a> {
    /// A message that is an event holds one of these, counting the space in front of it.
    pub const CLUES: &'static [&'static str] = &[
        " via ",
        " Connected",
        " Bootstrap",
        "Using ",
        "GPU Direct RDMA Disabled",
        "CCL version",
        " nNodes ",
        "- Init ",
        "- Abort",
        "- Destroy ",
        " set by environment to ",
        " set to ",
        ": opCount ",
        " -> ",
    ];

    /// Reads what follows `NCCL INFO`. None for a message that tells nothing of use.
    pub fn parse(message: &'a str) -> Option<Self> {
        // The first word picks the one grammar to try.
        let first = message
            .bytes()
            .position(|byte| byte == b' ')
            .map_or(message, |end| &message[..end]);
        let after = &message[first.len()..];
        match first {
            "Channel" | "Ring" | "CollNet" => channel(after),
            "Connected" if !after.starts_with(" to proxy") => Some(Self::Connected),
            "Bootstrap" | "Bootstrap:" if after.starts_with(" timings") => {
                Some(Self::BootstrapDone)
            }
            "Bootstrap" | "Bootstrap:" => using(after).map(Self::Bootstrap),
            "NET" => field(after, "Using interface ", rest).map(Self::Sockets),
            "NET/Socket" => using(after).map(Self::Sockets),
            "NET/IB" | "NET/IB:" => hcas(after).or_else(|| no_gpu_direct(after)),
            "GPU" => no_gpu_direct(message),
            "Using" => after
                .strip_prefix(" network ")
                .or(after.strip_prefix(" internal Network "))
                .map(Self::Network),
            "NCCL" | "RCCL" => Version::parse(
                after
                    .strip_prefix(" version")?
                    .trim_start_matches([' ', ':']),
            )
            .map(Self::Version),
            "comm" | "[Rank" => comm(message),
            _ if first.starts_with("ncclComm") => comm(message),
            _ if first.starts_with("NCCL_") || first.starts_with("RCCL_") => setting(message),
            _ if first.ends_with(':') => {
                Call::parse(message).map(|(call, comm, size)| Self::Call { call, comm, size })
            }
            _ => trace(message),
        }
    }
}

fn using(text: &str) -> Option<&str> {
    text.trim_start_matches([' ', ':']).strip_prefix("Using ")
}

fn hcas(text: &str) -> Option<Event<'_>> {
    let (ports, side_channel) = using(text)?.split_once("; OOB ")?;
    Some(Event::Hcas {
        ports,
        side_channel,
    })
}

fn no_gpu_direct(text: &str) -> Option<Event<'_>> {
    let (_, reason) = around(text, "GPU Direct RDMA Disabled for ")?;
    Some(Event::NoGpuDirect {
        distance: field(reason, "(distance ", (terminated(u8, tag(" > ")), u8)),
    })
}

fn setting(message: &str) -> Option<Event<'_>> {
    let (name, value) = start(
        message,
        (
            word,
            preceded(alt((tag(" set by environment to "), tag(" set to "))), rest),
        ),
    )?;
    let number = value
        .strip_suffix('.')
        .filter(|number| number.parse::<i64>().is_ok());
    Some(Event::Setting {
        name,
        value: number.unwrap_or(value),
    })
}

fn comm(message: &str) -> Option<Event<'_>> {
    let dash = memchr::memrchr_iter(b'-', message.as_bytes())
        .find(|at| message[at + 1..].starts_with(' '));
    let Some((fields, outcome)) = dash.map(|at| (&message[..at], &message[at + 2..])) else {
        return field(message, " nNodes ", rank).map(|nodes| Event::Layout { nodes });
    };
    let phases = [
        ("Init START", CommPhase::Started),
        ("Init COMPLETE", CommPhase::Ready),
        ("Abort", CommPhase::Aborted),
        ("Destroy COMPLETE", CommPhase::Destroyed),
    ];
    let (_, phase) = phases
        .into_iter()
        .find(|(name, _)| outcome.starts_with(name))?;
    let mut fields = Fields::of(fields);
    Some(Event::Comm(Comm {
        phase,
        pointer: fields.get("comm ", hex)?,
        rank: fields.get(" rank ", rank)?,
        size: fields
            .get(" nranks ", rank)
            .or_else(|| fields.get(" nRanks ", rank))?,
        device: fields.get(" cudaDev ", u8),
        bus: fields
            .get(" busId ", hex)
            .and_then(|with_function| NonZeroU32::new((with_function >> 4).try_into().ok()?)),
        bond: match fields.get(" commId ", hex) {
            Some(id) => Some(Bond::Id(Packed(id))),
            None => split(&mut fields),
        },
    }))
}

fn split(fields: &mut Fields) -> Option<Bond> {
    let parent = fields.get(" parent ", hex).filter(|parent| *parent != 0)?;
    let count = fields
        .get(" splitCount ", u32)
        .or_else(|| fields.get(" childCount ", u32));
    let colour = fields.get(" color ", i32)?;
    Some(Bond::Split(Packed((parent, count.unwrap_or(0), colour))))
}

/// `0000:1b:00` or `0000:1b:00.0` as one number.
pub fn pci_device(address: &str) -> Option<NonZeroU32> {
    NonZeroU32::new(u32::from_str_radix(&address.split('.').next()?.replace(':', ""), 16).ok()?)
}

/// The communicator's address, if `message` is one that all its ranks print at about the same moment.
pub fn meeting(message: &str) -> Option<u64> {
    match Event::parse(message)? {
        Event::Layout { .. } => field(message, "comm ", hex),
        Event::Comm(comm) if comm.phase == CommPhase::Ready => Some(comm.pointer),
        _ => None,
    }
}

fn channel(text: &str) -> Option<Event<'_>> {
    let path = after(text, " via ")?;
    let transport = if path.starts_with("P2P") {
        Transport::PeerToPeer
    } else if path.starts_with("SHM") || path.starts_with("direct shared") {
        Transport::SharedMemory
    } else {
        let net = (
            alt((tag("NET/"), tag("COLLNET/"))),
            take_till1(|c| c == '/'),
            opt(preceded(char('/'), u32)),
        );
        let (_, name, device) = start(path, net)?;
        Transport::Network {
            name,
            device,
            gpu_direct: after(path, "/GDRDMA").is_some(),
        }
    };
    Some(Event::Channel(transport))
}

fn trace(message: &str) -> Option<Event<'_>> {
    let function = opt(delimited(tag(" ("), take_till(|c| c == ')'), char(')')));
    let file = take_till1(|c| c == ':' || c == ' ');
    let frame = (
        file,
        char(':'),
        u32,
        function,
        tag(" -> "),
        digit1.map_res(str::parse),
    );
    start(message, frame)
        .map(|(file, _, line, _, _, result)| Event::Trace(Trace { file, line, result }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nccl::Operation;

    fn comm(message: &str) -> Comm {
        match Event::parse(message) {
            Some(Event::Comm(comm)) => comm,
            other => panic!("{message}: {other:?}"),
        }
    }

    #[test]
    fn init_lines_of_every_version_are_read_by_name() {
        for message in [
            "comm 0xa rank 1 nranks 4 cudaDev 1 nvmlDev 1 - Init COMPLETE",
            "comm 0xa rank 1 nranks 4 cudaDev 1 busId 27000 localSize 256 used 1024 bytes - Init COMPLETE",
            "ncclCommInitRank comm 0xa rank 1 nranks 4 cudaDev 1 nvmlDev 1 busId 27000 commId 0xf - Init START",
            "[Rank 1] ncclCommInitRankConfig comm 0xa rank 1 nranks 4 cudaDev 1 busId 27000 commId 0xf - Init START",
            "comm 0xa rank 1 nRanks 4 cudaDev 1 busId 27000 - Abort START",
        ] {
            let Comm {
                pointer,
                rank,
                size,
                device,
                ..
            } = comm(message);
            assert_eq!(
                (pointer, rank, size, device),
                (10, 1, 4, Some(1)),
                "{message}"
            );
        }
    }

    #[test]
    fn a_split_names_its_parent() {
        let split = comm(
            "ncclCommSplit comm 0xb rank 0 nranks 2 cudaDev 0 parent 0xa splitCount 3 color -5 key 0- Init START",
        );
        assert_eq!(
            (split.bond, split.phase),
            (Some(Bond::Split(Packed((10, 3, -5)))), CommPhase::Started)
        );
    }

    #[test]
    fn channels_of_every_version_give_their_transport() {
        let transport = |message| match Event::parse(message) {
            Some(Event::Channel(transport)) => Some(transport),
            _ => None,
        };
        assert_eq!(
            transport("Ring 00 : 26[2] -> 30[6] via P2P/IPC"),
            Some(Transport::PeerToPeer)
        );
        assert_eq!(
            transport("Channel 00 : 0[1a] -> 1[1b] via direct shared memory"),
            Some(Transport::SharedMemory)
        );
        assert_eq!(
            transport(
                "Channel 01/0 : 0[0] -> 8[0] [send] via NET/IB/9(1)/GDRDMA/Shared comm 0x1 nRanks 16"
            ),
            Some(Transport::Network {
                name: "IB",
                device: Some(9),
                gpu_direct: true
            })
        );
        assert_eq!(transport("Channel 00/04 : 0 1 2 3"), None);
    }

    #[test]
    fn calls_settings_and_traces() {
        let line = "AllGather: opCount 1f sendbuff (nil) recvbuff 0x7 count 64 datatype 9 op 0 root 0 comm 0xa [nranks=8] stream 0x1";
        let call = Call {
            operation: Operation::AllGather,
            count: 64,
            datatype: 9,
            reduction: 0,
            root: 0,
        };
        assert_eq!(
            Event::parse(line),
            Some(Event::Call {
                call,
                comm: 10,
                size: Some(8)
            })
        );
        assert_eq!(
            Event::parse("NCCL_IB_DISABLE set by environment to 1."),
            Some(Event::Setting {
                name: "NCCL_IB_DISABLE",
                value: "1"
            })
        );
        assert_eq!(
            Event::parse("init.cc:1402 (initRank) -> 6 [Async thread]"),
            Some(Event::Trace(Trace {
                file: "init.cc",
                line: 1402,
                result: 6
            }))
        );
    }
}
