//! One attempt of a job, put together from its entries.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use triage_corpus::{Corpus, Fact};
use triage_parser::{
    MAX_RANKS, Time,
    dump::Dump,
    nccl::{Event, Version, ip_address},
};
use triage_scan::{CallTrack, Excerpt};

use crate::{
    attempts::{self, Attempt},
    communicators::{self, Communicator},
    copies,
    dumps::{self, DumpFile, UnusedDump},
    entry::{Content, Entry, LogId, ProcessId, Writer},
    hosts::{self, Host},
    identity::{Identity, short_name},
    layout::Layout,
    paths,
    platform::{self, Launcher, Platform},
    pods::{self, Nodes},
    process::{self, Process},
    read,
    resolve::Writers,
    stacks::{self, Stack},
    work::{Finish, Work},
};

/// One attempt of a job.
pub struct Job<'a> {
    /// The rules by which it was read.
    pub corpus: &'a Corpus,
    /// Of all attempts, without the stale copies.
    pub files: Arc<[&'a Excerpt]>,
    /// The files that only repeat another, or its start.
    pub stale_copies: Arc<[&'a Excerpt]>,
    /// By file, then by line.
    pub entries: Vec<Entry<'a>>,
    /// In the order of their first entries.
    pub processes: Vec<Process<'a>>,
    /// Lines that name no host are under `None`.
    pub hosts: BTreeMap<Option<&'a str>, Host<'a>>,
    /// NCCL's, in the order of their first lines.
    pub communicators: Vec<Communicator<Arc<Writer<'a>>>>,
    /// The ranks that left a line or a dump, or that a launcher names.
    pub ranks: BTreeMap<u32, Identity<'a>>,
    /// The number of ranks, where a line states it.
    pub stated_size: Option<u32>,
    /// The dumps of this run.
    pub dumps: Vec<DumpFile<'a>>,
    /// The others, each with its file's index.
    pub unused_dumps: Vec<(usize, UnusedDump)>,
    /// The counts of COLL lines, each with its file's index.
    pub calls: Vec<(usize, &'a CallTrack)>,
    /// Where its processes stood.
    pub stacks: Vec<Stack<'a>>,
    /// Its progress.
    pub work: Work,
    /// The logs that say that the work came to its end.
    pub finishes: FxHashMap<LogId, Finish>,
    /// An earlier attempt stands before it in the same logs.
    pub is_rerun: bool,
    /// The first time in its logs.
    pub started: Option<Time>,
    /// What started its ranks.
    pub launcher: Option<Launcher>,
    /// Where it ran.
    pub platform: Option<Platform>,
    /// The `marks` of the rules that fired.
    pub marks: BTreeSet<&'a str>,
    by_fact: FxHashMap<Fact, Vec<usize>>,
    finished_stems: BTreeSet<String>,
    owners: FxHashMap<IpAddr, Vec<&'a str>>,
    layout: Layout<'a>,
    nodes: Arc<Nodes<'a>>,
}

impl<'a> Job<'a> {
    /// The attempts that the logs hold, oldest first. There is at least one.
    pub fn attempts(corpus: &'a Corpus, excerpts: &'a [Excerpt]) -> Vec<Self> {
        let (files, stale_copies) = copies::set_aside(excerpts);
        let (files, stale_copies): (Arc<[_]>, Arc<[_]>) = (files.into(), stale_copies.into());
        let mut entries = read::all(corpus, &files);
        give_years(&mut entries);
        let nodes = Arc::new(pods::join(corpus, &files, &mut entries));
        let names_a_service = platform::any_names_a_service(&files);
        let attempts = attempts::split(&files, entries).into_iter();
        attempts
            .enumerate()
            .map(|(number, attempt)| Self {
                is_rerun: number > 0,
                ..Self::new(
                    corpus,
                    files.clone(),
                    stale_copies.clone(),
                    nodes.clone(),
                    names_a_service,
                    attempt,
                )
            })
            .collect()
    }

    fn new(
        corpus: &'a Corpus,
        files: Arc<[&'a Excerpt]>,
        stale_copies: Arc<[&'a Excerpt]>,
        nodes: Arc<Nodes<'a>>,
        names_a_service: bool,
        attempt: Attempt<'a>,
    ) -> Self {
        let Attempt {
            mut entries,
            last_of,
        } = attempt;
        let mut writers = Writers::resolved(&files, &entries);
        let mut processes = process::identify(&mut writers.rows);
        writers.hand_to(&mut entries);
        process::follow(&mut processes, &entries);

        let own_stamps = entries
            .iter()
            .filter(|entry| entry.writer.supervisor.is_none() || entry.is(Fact::Launched));
        let kernels_files: BTreeSet<_> = writers
            .rows
            .iter()
            .filter(|it| it.is_kernel)
            .map(|it| it.stream.file)
            .collect();
        let started = own_stamps
            .filter(|entry| !kernels_files.contains(&entry.file()))
            .filter_map(|entry| entry.stamp)
            .min();
        // Each run overwrites the dumps and counters of the one before.
        let own_files = || last_of.iter().map(|index| (*index, files[*index]));
        let calls = own_files()
            .flat_map(|(index, file)| file.calls.iter().map(move |track| (index, track)))
            .collect();
        let (dumps, unused_dumps) = dumps::sort_out(own_files(), started);
        let (communicators, (mut hosts, work, platform)) = rayon::join(
            || communicators::join(entries.iter().map(|entry| (entry, entry.writer.clone()))),
            || {
                let platform =
                    Platform::of(&writers.rows, &files, !nodes.is_empty(), names_a_service);
                (hosts::gather(&entries), Work::of(&entries), platform)
            },
        );
        let launcher = Launcher::of(&writers.rows);
        drop(writers);
        let mut ranks = ranks(&processes, &communicators, &dumps);
        let stated_size = stated_size(&entries, &communicators, &dumps, &ranks);
        let layout = Layout::new(&ranks, stated_size);
        for (rank, who) in &mut ranks {
            who.host = who.host.or_else(|| layout.host_of(*rank));
        }
        hosts::give_ranks(&mut hosts, &ranks);

        let (mut by_fact, mut marks) = (FxHashMap::<_, Vec<_>>::default(), BTreeSet::new());
        for (index, rule) in entries
            .iter()
            .enumerate()
            .filter_map(|(index, entry)| Some((index, entry.rule()?)))
        {
            marks.extend(rule.marks.iter().map(String::as_str));
            if let Some(fact) = rule.fact {
                by_fact.entry(fact).or_default().push(index);
            }
        }

        let stacks = stacks::gather(&stacks::Known {
            files: &files,
            entries: &entries,
            last_of: &last_of,
            ranks: &ranks,
            dumps: &dumps,
            work: &work,
        });
        for stack in &stacks {
            if let Some(rank) = stack.who.rank {
                let who = ranks.entry(rank).or_insert(stack.who);
                (who.host, who.pid) = (who.host.or(stack.who.host), who.pid.or(stack.who.pid));
            }
        }
        let finishes = work.finishes(&entries);
        Self {
            finished_stems: finishes
                .keys()
                .map(|(file, _)| paths::stem(&files[*file].path))
                .collect(),
            finishes,
            launcher,
            platform,
            owners: hosts::owners(&hosts),
            corpus,
            files,
            stale_copies,
            entries,
            processes,
            hosts,
            communicators,
            ranks,
            stated_size,
            dumps,
            unused_dumps,
            calls,
            work,
            is_rerun: false,
            started,
            marks,
            by_fact,
            layout,
            stacks,
            nodes,
        }
    }

    /// The stated number of ranks, or else the least that the ranks seen allow.
    pub fn size(&self) -> u32 {
        self.stated_size
            .or(self.ranks.keys().next_back().map(|highest| highest + 1))
            .unwrap_or(0)
    }

    /// What is known of a rank, which for a silent one is at most the host that the layout gives it.
    pub fn who(&self, rank: u32) -> Identity<'a> {
        self.ranks.get(&rank).copied().unwrap_or_else(|| Identity {
            host: self.layout.host_of(rank),
            ..Identity::rank(rank)
        })
    }

    /// The Kubernetes node that a host's pod ran on.
    pub fn node_of(&self, host: &str) -> Option<&'a str> {
        *self.nodes.get(host)?
    }

    /// The process with this id.
    pub fn process(&self, id: ProcessId) -> &Process<'a> {
        &self.processes[id.0 as usize]
    }

    /// The hosts that have a name.
    pub fn named_hosts(&self) -> impl Iterator<Item = (&'a str, &Host<'a>)> {
        self.hosts
            .iter()
            .filter_map(|(name, host)| Some(((*name)?, host)))
    }

    /// The hosts that advertised an address.
    pub fn owners(&self, address: IpAddr) -> &[&'a str] {
        self.owners.get(&address).map_or(&[], Vec::as_slice)
    }

    /// The host behind a peer's address or name. One that the logs do not know stands for itself.
    pub fn host_at(&self, peer: &'a str) -> Option<&'a str> {
        if let Some(address) = ip_address(peer) {
            return match self.owners(address) {
                [host] => Some(host),
                [] => (!address.is_loopback()).then_some(peer),
                _ => None,
            };
        }
        // A reverse look-up often yields the name of an interface, such as `node7-ib0`.
        let name = short_name(peer);
        let stem = name
            .rsplit_once('-')
            .map(|(stem, _)| stem)
            .filter(|stem| self.hosts.contains_key(&Some(stem)));
        match stem {
            Some(stem) if !self.hosts.contains_key(&Some(name)) => Some(stem),
            _ => (name.starts_with(|c: char| c.is_ascii_alphabetic()) && name != "localhost")
                .then_some(name),
        }
    }

    /// The entries whose rules have this fact, in their order.
    pub fn with_fact(&self, fact: Fact) -> impl DoubleEndedIterator<Item = &Entry<'a>> + Clone {
        self.by_fact
            .get(&fact)
            .into_iter()
            .flatten()
            .map(|index| &self.entries[*index])
    }

    /// A test of whether an entry stands after one with this fact, in its log.
    pub fn comes_after(&self, fact: Fact) -> impl Fn(&Entry) -> bool + use<> {
        let lines = self.with_fact(fact).rev().map(|it| (it.log(), it.line));
        let firsts: FxHashMap<_, _> = lines.collect();
        move |entry| firsts.get(&entry.log()).is_some_and(|it| *it < entry.line)
    }

    /// Whether any entry has this fact.
    pub fn shows(&self, fact: Fact) -> bool {
        self.by_fact.contains_key(&fact)
    }

    /// NCCL's events, in their order.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = (&Entry<'a>, Event<'a>)> {
        self.entries
            .iter()
            .filter_map(|entry| Some((entry, entry.event()?)))
    }

    /// The entries of each log.
    pub fn logs(&self) -> impl Iterator<Item = &[Entry<'a>]> {
        self.entries.chunk_by(|a, b| a.log() == b.log())
    }

    /// The entries of the log of `entry` that stand on earlier lines, and those on later ones.
    pub fn around(&self, entry: &Entry) -> (&[Entry<'a>], &[Entry<'a>]) {
        let at = |line: u64| {
            self.entries
                .partition_point(|other| (other.log(), other.line) < (entry.log(), line))
        };
        (
            &self.entries[at(0)..at(entry.line)],
            &self.entries[at(entry.line + 1)..at(u64::MAX)],
        )
    }

    /// Whether the work finishes in a file that is named like that of `entry`, as `job.out` is like `job.err`.
    pub fn finishes_beside(&self, entry: &Entry) -> bool {
        self.finished_stems
            .contains(&paths::stem(&self.files[entry.file()].path))
    }

    /// Whether two entries are in one file, or in files that are named as `job.out` and `job.err` are.
    pub fn are_one_output(&self, a: &Entry, b: &Entry) -> bool {
        paths::stem(&self.files[a.file()].path) == paths::stem(&self.files[b.file()].path)
    }

    /// The lowest NCCL version on any host.
    pub fn version(&self) -> Option<Version> {
        self.hosts
            .values()
            .flat_map(|host| host.versions.keys())
            .min()
            .copied()
    }

    /// A rank that two hosts claim, which shows that the logs are of several jobs.
    pub fn rank_on_two_hosts(&self) -> Option<(u32, [&'a str; 2])> {
        let has_own_rank = |entry: &&Entry| {
            entry.who().pid.is_some()
                && matches!(entry.content, Content::Event(_) | Content::Summary)
        };
        self.entries.iter().filter(has_own_rank).find_map(|entry| {
            let (who, first) = (entry.who(), self.process(entry.writer.process).who);
            let ((rank, host), first_host) = (who.rank.zip(who.host)?, first.host?);
            (first.pid != who.pid && first_host != host).then_some((rank, [first_host, host]))
        })
    }

    /// Whether its ranks are on more than one host.
    pub fn spans_hosts(&self) -> bool {
        self.named_hosts().nth(1).is_some() || self.hosts.values().any(|host| host.has_remote_peers)
    }
}

fn give_years(entries: &mut [Entry]) {
    // A kernel's log may go back years.
    let own = entries.iter().filter(|entry| !entry.is(Fact::Kernel));
    let of_all = || Time::reference(entries.iter().filter_map(|entry| entry.stamp));
    let dated = Time::reference(own.filter_map(|entry| entry.stamp)).filter(|time| time.has_year());
    let Some(reference) = dated.or_else(of_all) else {
        return;
    };
    entries.par_iter_mut().for_each(|entry| {
        entry.stamp = entry.stamp.map(|time| time.near(reference));
    });
}

fn ranks<'a>(
    processes: &[Process<'a>],
    communicators: &[Communicator<Arc<Writer<'a>>>],
    dumps: &[DumpFile],
) -> BTreeMap<u32, Identity<'a>> {
    let dumped = dumps
        .iter()
        .filter_map(|dump| dump.rank)
        .map(|rank| (rank, Identity::rank(rank)));
    let spoke = processes.iter().filter_map(|Process { who, .. }| {
        Some((
            who.rank?,
            Identity {
                host: who.host,
                pid: who.pid,
                ..Identity::rank(who.rank?)
            },
        ))
    });
    let mut ranks: BTreeMap<_, _> = dumped.chain(spoke).collect();
    for member in communicators
        .iter()
        .flat_map(|communicator| &communicator.members)
    {
        if let Some(who) = member.who().rank.and_then(|rank| ranks.get_mut(&rank)) {
            who.gpu = member.who().gpu;
        }
    }
    ranks
}

fn stated_size(
    entries: &[Entry],
    communicators: &[Communicator<Arc<Writer>>],
    dumps: &[DumpFile],
    ranks: &BTreeMap<u32, Identity>,
) -> Option<u32> {
    let printed = entries.iter().filter_map(|entry| entry.number("world"));
    let joined = communicators.iter().map(|communicator| communicator.size);
    let dumped = dumps.iter().filter_map(|file| match file.dump {
        Dump::Flight(record) => {
            let runs = record
                .groups
                .iter()
                .filter_map(|group| group.members.last());
            runs.map(|(first, step, length)| first + step * (length - 1) + 1)
                .max()
        }
        Dump::Ras(report) => report
            .communicators
            .iter()
            .map(|communicator| communicator.size)
            .max(),
    });
    let size = printed
        .chain(joined)
        .chain(dumped)
        .filter(|size| *size <= MAX_RANKS)
        .max()?;
    ranks
        .keys()
        .next_back()
        .is_none_or(|highest| *highest < size)
        .then_some(size)
}
