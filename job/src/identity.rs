//! What is known of who a process is.

use std::{
    hash::{Hash, Hasher},
    net::IpAddr,
};

/// The process that a line is about: its writer, or the one that a launcher reports on. Any part may be unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity<'a> {
    /// Global.
    pub rank: Option<u32>,
    /// Cut at the first dot.
    pub host: Option<&'a str>,
    /// In a container, the container's own.
    pub pid: Option<u32>,
    /// The CUDA device's number in that process.
    pub gpu: Option<u32>,
    /// Among the ranks of its launcher.
    pub local_rank: Option<u32>,
    /// srun's or MPI's number for it, or for its launcher.
    pub task: Option<u32>,
}

/// Each line is looked up by its writer, and the derived way takes two steps for each field.
impl Hash for Identity<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let numbers = [self.rank, self.pid, self.local_rank.or(self.gpu), self.task];
        let join =
            |all: u128, number: Option<u32>| all << 32 | u128::from(number.unwrap_or(u32::MAX));
        (numbers.into_iter().fold(0, join), self.host).hash(state);
    }
}

impl<'a> Identity<'a> {
    /// A rank of which nothing else is known.
    pub fn rank(rank: u32) -> Self {
        Self {
            rank: Some(rank),
            ..Self::default()
        }
    }

    /// A whole host.
    pub fn host(host: &'a str) -> Self {
        Self {
            host: Some(host),
            ..Self::default()
        }
    }

    /// A value that is equal for the lines of one process, if they say enough to tell.
    pub fn key(self) -> Option<Self> {
        let Self {
            rank,
            host,
            pid,
            local_rank,
            ..
        } = self;
        match (rank, pid, local_rank) {
            (Some(rank), ..) => Some(Self::rank(rank)),
            (_, Some(_), _) => Some(Self {
                host,
                pid,
                ..Self::default()
            }),
            (.., Some(_)) => Some(Self {
                host,
                local_rank,
                ..Self::default()
            }),
            _ => None,
        }
    }
}

/// NCCL cuts host names at the first dot, so all others are cut too. Addresses stay whole.
pub fn short_name(host: &str) -> &str {
    if host.parse::<IpAddr>().is_ok() {
        host
    } else {
        host.split('.').next().unwrap_or(host)
    }
}
