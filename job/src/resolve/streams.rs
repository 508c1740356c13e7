//! Gives a host to lines that name none, from the other lines of their stream or from their file's name.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_corpus::Fact;
use triage_parser::{
    Supervisor,
    nccl::{Event, Transport},
};
use triage_scan::Excerpt;

use super::{agreed::Agreed, table::Writers};
use crate::{
    entry::{Entry, Stream, Writer},
    paths,
};

const MAX_LOCAL_RANK: u32 = 64;

/// What the names of the files say of their hosts.
struct FileNames<'a> {
    /// The names that a host could have.
    host_like: FxHashMap<usize, &'a str>,
    /// The host that the lines in the files of each name agree on.
    behind_name: Agreed<&'a str, &'a str>,
    are_several: bool,
    /// The files whose names are those of hosts that no line names.
    are_hosts: FxHashSet<usize>,
}

impl<'a> FileNames<'a> {
    fn new(files: &[&'a Excerpt], writers: &[Writer<'a>], telling: &FxHashSet<usize>) -> Self {
        let host_like: FxHashMap<_, _> = telling
            .iter()
            .filter_map(|file| Some((*file, paths::host_like_name(&files[*file].path)?)))
            .collect();
        let behind_name: Agreed<_, _> = writers
            .iter()
            .filter_map(|writer| Some((*host_like.get(&writer.stream.file)?, writer.who.host?)))
            .collect();
        let are_several = !host_like.values().all_equal();
        let are_confirmed = host_like
            .values()
            .all(|name| !behind_name.mentions(name) || behind_name.get(name) == Some(name));
        let launched: FxHashSet<_> = writers
            .iter()
            .filter(|it| it.agent.is_some())
            .map(|it| it.stream.file)
            .collect();
        let only_rank: Agreed<_, _> = writers
            .iter()
            .filter_map(|it| Some((it.stream.file, it.who.rank?)))
            .collect();
        let known: FxHashSet<_> = writers
            .iter()
            .filter_map(|writer| writer.who.host)
            .map(paths::family)
            .collect();
        let families = host_like
            .values()
            .unique()
            .map(|name| paths::family(name))
            .counts();
        let is_host = |(file, name): &(&usize, &&str)| {
            // As in `train_1`. Few hosts have an underscore in their names, and fewer run only the rank of their own number.
            let number = name
                .rsplit_once('_')
                .and_then(|(_, number)| number.parse().ok());
            let is_named_after_its_rank = number.is_some() && only_rank.get(**file) == number;
            let has_siblings =
                families[paths::family(name)] > 1 || known.contains(paths::family(name));
            let is_numbered = name.contains(|c: char| c.is_ascii_digit());
            !is_named_after_its_rank
                && has_siblings
                && (launched.contains(file) || is_numbered || known.contains(paths::family(name)))
        };
        let are_hosts = host_like
            .iter()
            .filter(|_| are_several && are_confirmed)
            .filter(is_host)
            .map(|(file, _)| *file)
            .collect();
        Self {
            host_like,
            behind_name,
            are_several,
            are_hosts,
        }
    }

    fn host_of(&self, file: usize, path: &'a str, hosts: &FxHashSet<&'a str>) -> Option<&'a str> {
        let mentioned = paths::mentions(path).find_map(|word| hosts.get(word).copied());
        let name = self
            .host_like
            .get(&file)
            .copied()
            .filter(|_| self.are_several);
        mentioned
            .or(name.and_then(|name| self.behind_name.get(name)))
            .or(name.filter(|_| self.are_hosts.contains(&file)))
    }
}

pub(super) fn place<'a>(files: &[&'a Excerpt], writers: &mut Writers<'a>, entries: &[Entry<'a>]) {
    let rows = &writers.rows;
    let seen: Agreed<Stream, &str> = rows
        .iter()
        // Ray tells its driver of a death on any host.
        .filter(|writer| !(writer.is_relayed && writer.names_its_host))
        .filter_map(|writer| Some((writer.stream, writer.who.host?)))
        .collect();
    let tasks: Agreed<u32, &str> = rows
        .iter()
        .filter_map(|writer| writer.who.task.zip(writer.who.host))
        .collect();
    let hosts: FxHashSet<&str> = rows.iter().filter_map(|writer| writer.who.host).collect();
    let telling = entries
        .iter()
        .filter(|entry| !entry.is_output())
        .map(Entry::file)
        .dedup()
        .collect();
    let names = FileNames::new(files, rows, &telling);
    let from_name = |file: usize| names.host_of(file, &files[file].path, &hosts);
    // One host in a stream may just be the only one that spoke, unless other streams show other hosts.
    let one_stream_per_host = !seen.values().all_equal();
    let host_of = |stream: Stream<'a>| match seen.get(stream) {
        Some(host) => {
            (one_stream_per_host || stream.task.is_some() || from_name(stream.file) == Some(host))
                .then_some(host)
        }
        None if seen.mentions(stream) => None,
        None => stream
            .task
            .and_then(|task| tasks.get(task))
            .or_else(|| from_name(stream.file)),
    };
    let streams: FxHashMap<_, _> = rows
        .iter()
        .map(|it| it.stream)
        .unique()
        .map(|stream| (stream, host_of(stream)))
        .collect();
    let sources = rows
        .iter()
        .filter_map(|writer| writer.stream.source)
        .unique()
        .count();
    let only_host = hosts.iter().exactly_one().ok().copied();
    let only_host = only_host
        .filter(|_| !names.are_several && sources < 2 && !hints_at_other_hosts(rows, entries));
    let has_ranks = writers.beside(entries).any(|(entry, it)| {
        it.who.host.is_some() && (it.who.rank.is_some() || entry.event().is_some())
    });
    let own_source = |stream: Stream<'a>| {
        stream
            .source
            .filter(|_| !seen.mentions(stream) && (sources > 1 || hosts.is_empty()))
    };
    let blocks = rank_blocks(rows);
    for writer in writers
        .rows
        .iter_mut()
        .filter(|writer| writer.who.host.is_none())
    {
        let in_block = writer.who.rank.and_then(|rank| blocks.get(rank));
        let only_host =
            only_host.filter(|_| !writer.is_kernel && (has_ranks || writer.who.rank.is_none()));
        writer.who.host = in_block
            .or(streams[&writer.stream])
            .or(only_host)
            .or(own_source(writer.stream));
    }
}

/// Where a file holds the lines of several pods, each is on the host that its lines name, or else is its own host.
pub(super) fn place_sources(writers: &mut [Writer]) {
    let seen: Agreed<&str, &str> = writers
        .iter()
        .filter_map(|writer| writer.stream.source.zip(writer.who.host))
        .collect();
    for rows in writers.chunk_by_mut(|a, b| a.stream.file == b.stream.file) {
        let is_shared = !rows
            .iter()
            .filter_map(|writer| writer.stream.source)
            .all_equal();
        for writer in rows.iter_mut().filter(|writer| writer.who.host.is_none()) {
            let Some(source) = writer.stream.source else {
                continue;
            };
            writer.who.host = match seen.get(source) {
                Some(host) => Some(host).filter(|host| is_shared || *host == source),
                None => Some(source).filter(|_| is_shared && !seen.mentions(source)),
            };
        }
    }
}

/// A host that ran local rank N as global rank R also ran the N ranks before R.
fn rank_blocks<'a>(writers: &[Writer<'a>]) -> Agreed<u32, &'a str> {
    let named = writers
        .iter()
        .filter(|writer| writer.supervisor == Some(Supervisor::Torchrun));
    let blocks = named.filter_map(|Writer { who, .. }| {
        Some((
            who.rank?,
            who.local_rank.filter(|it| *it < MAX_LOCAL_RANK)?,
            who.host?,
        ))
    });
    blocks
        .flat_map(|(rank, local, host)| {
            (rank.saturating_sub(local)..=rank).map(move |rank| (rank, host))
        })
        .collect()
}

fn hints_at_other_hosts(writers: &[Writer], entries: &[Entry]) -> bool {
    let placed = writers
        .iter()
        .filter(|it| it.who.host.is_some())
        .filter_map(|it| it.who.rank)
        .unique()
        .count();
    let processes = writers
        .iter()
        .filter_map(|writer| writer.who.pid)
        .unique()
        .count()
        .max(placed) as u32;
    let is_beyond = |writer: &Writer| {
        writer.who.rank.is_some_and(|rank| rank >= processes)
            || writer.who.task.is_some()
            || writer.is_on_localhost && writer.who.host.is_none()
    };
    writers.iter().any(is_beyond)
        || entries.iter().any(|entry| match entry.event() {
            Some(Event::Layout { nodes }) => nodes > 1,
            Some(Event::Channel(Transport::Network { .. })) => true,
            Some(Event::Comm(comm)) => comm.size > processes,
            // Slurm names the host that wrote a message, whichever failed.
            _ => entry.is(Fact::Stopped),
        })
}
