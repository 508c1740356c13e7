//! The sources of a global rank.

use std::cell::LazyCell;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use triage_corpus::Fact;
use triage_parser::{Supervisor, nccl::Event, remarks::ChannelEnd, watchdog};
use triage_scan::Excerpt;

use super::{agreed::Agreed, table::Writers};
use crate::{
    communicators,
    engine::Engine,
    entry::{Content, Entry, Writer},
    identity::Identity,
    paths,
};

/// The workers on an engine's other hosts are placed by the sizes in its first host's log.
pub(super) fn from_seats(writers: &mut [Writer], entries: &[Entry]) {
    let has_seats = writers.iter().any(|writer| writer.seat.is_some());
    let Some(engine) = has_seats.then(|| Engine::agreed_by(entries)).flatten() else {
        return;
    };
    for Writer { who, seat, .. } in writers {
        who.rank = who.rank.or_else(|| engine.rank_at((*seat)?));
    }
}

/// NCCL has no global rank. Ranks in its largest communicator are taken for it, unless other lines disagree.
pub(super) fn from_largest_communicator<'a>(writers: &mut Writers<'a>, entries: &[Entry<'a>]) {
    share_within_processes(&mut writers.rows);
    let size_of = |entry: &Entry| match entry.content {
        Content::Event(Event::Comm(comm)) => Some(comm.size),
        _ => None,
    };
    let Some(size) = entries.iter().filter_map(size_of).max() else {
        return;
    };
    let is_of_the_largest = |(entry, _): &(&Entry, _)| size_of(entry) == Some(size);
    let all = communicators::join(writers.beside(entries).filter(is_of_the_largest));
    let largest = || all.iter();
    let members = || largest().flat_map(|communicator| &communicator.members);
    let gpu_of = |who: Identity<'a>| (who.host, who.pid, who.gpu);
    let outgrown = writers
        .rows
        .iter()
        .any(|writer| writer.who.rank.is_some_and(|rank| rank >= size))
        || entries
            .iter()
            .any(|entry| entry.number("world").is_some_and(|world| world > size));
    let contradicted =
        members().any(|member| member.who().rank.is_some_and(|rank| rank != member.rank));
    let has_too_many_holders = || {
        let processes: FxHashSet<_> = members().map(|member| gpu_of(member.who())).collect();
        let holders: Agreed<_, _> = members()
            .map(|member| (member.rank, (member.who().host, member.who().pid)))
            .collect();
        processes.len() > size as usize
            || members().any(|member| holders.get(member.rank).is_none())
    };
    let side_by_side = (largest().count() > 1
        || largest().any(|communicator| !communicator.is_distinct))
        && has_too_many_holders();
    if outgrown || contradicted || side_by_side {
        return;
    }
    let by_process: Agreed<_, _> = members()
        .map(|member| ((member.who().host, member.who().pid), member.rank))
        .collect();
    let by_gpu = LazyCell::new(|| {
        let ranks = members().map(|member| (gpu_of(member.who()), member.rank));
        ranks.collect::<Agreed<_, _>>()
    });
    let rank_of = |Writer { who, .. }: &Writer<'a>| {
        who.rank.or_else(|| {
            let by_process = by_process.get((who.host, Some(who.pid?)));
            by_process.or_else(|| by_gpu.get(gpu_of(*who)))
        })
    };
    let ranks = writers.rows.iter().map(rank_of).collect_vec();
    drop(by_gpu);
    for (writer, rank) in writers.rows.iter_mut().zip(ranks) {
        writer.who.rank = rank;
    }
}

/// Before NCCL 2.18.3 a rank that fails in init has printed its number only in its channels.
pub(super) fn from_channels<'a>(writers: &mut Writers<'a>, entries: &[Entry<'a>]) {
    let is_known = writers
        .rows
        .iter()
        .any(|writer| writer.who.rank.is_some() && writer.who.pid.is_some());
    if is_known
        || entries
            .iter()
            .any(|entry| matches!(entry.event(), Some(Event::Comm(_))))
    {
        return;
    }
    let channels = writers
        .beside(entries)
        .filter(|(entry, _)| matches!(entry.event(), Some(Event::Channel(_))));
    let claim = |(entry, writer): (&Entry, &Writer<'a>)| {
        Some((
            (writer.who.host, writer.who.pid?),
            ChannelEnd::parse(entry.text)?.rank,
        ))
    };
    let claims = channels.filter_map(claim).collect_vec();
    let ranks: Agreed<_, _> = claims.iter().copied().collect();
    let holders: Agreed<_, _> = claims
        .iter()
        .map(|(process, rank)| (*rank, *process))
        .collect();
    if claims.iter().all(|(_, rank)| holders.get(*rank).is_some()) {
        for Writer { who, .. } in &mut writers.rows {
            who.rank = who
                .rank
                .or(who.pid.and_then(|pid| ranks.get((who.host, pid))));
        }
    }
}

pub(super) fn share_within_processes(writers: &mut [Writer]) {
    let has_a_rank = writers.iter().filter(|it| it.who.pid.is_some());
    if has_a_rank.map(|it| it.who.rank.is_some()).all_equal() {
        return;
    }
    let ranks: Agreed<_, _> = writers
        .iter()
        .filter_map(|Writer { who, .. }| Some(((who.host, who.pid?), who.rank?)))
        .collect();
    for Writer { who, .. } in writers
        .iter_mut()
        .filter(|writer| writer.who.rank.is_none())
    {
        who.rank = who.pid.and_then(|pid| ranks.get((who.host, pid)));
    }
}

/// Launchers give each host a block of ranks, so one line with both numbers places them all.
pub(super) fn from_local_ranks<'a>(writers: &mut [Writer<'a>]) {
    let place = |writer: &Writer<'a>| {
        let unplaced = Some(writer.stream).filter(|_| writer.who.host.is_none());
        (
            writer.who.host,
            unplaced.map(|stream| (stream.file, stream.part, stream.source, stream.task)),
        )
    };
    let first = |writer: &Writer<'a>| {
        Some((
            place(writer),
            writer.who.rank?.checked_sub(writer.who.local_rank?)?,
        ))
    };
    let firsts: Agreed<_, _> = writers.iter().filter_map(first).collect();
    for writer in writers
        .iter_mut()
        .filter(|writer| writer.who.rank.is_none())
    {
        writer.who.rank = writer
            .who
            .local_rank
            .and_then(|local| Some(firsts.get(place(writer))? + local));
    }
}

/// A task of srun or mpirun is a rank, unless it runs a launcher or several GPUs.
pub(super) fn from_tasks(writers: &mut [Writer], entries: &[Entry]) {
    let is_launchers = |entry: &Entry| {
        entry.is(Fact::Launched) || entry.is(Fact::Stopping) && entry.who().pid.is_some()
    };
    let is_no_rank = |writer: &Writer| {
        writer.supervisor == Some(Supervisor::Torchrun)
            || writer
                .who
                .task
                .zip(writer.who.rank)
                .is_some_and(|(task, rank)| task != rank)
    };
    if writers.iter().all(|writer| writer.who.task.is_none())
        || writers.iter().any(is_no_rank)
        || entries.iter().any(is_launchers)
    {
        return;
    }
    for Writer { who, .. } in writers {
        who.rank = who.rank.or(who.task);
    }
}

/// The weakest sources: a rank in a file's name, and the watchdog's rank where nothing shows another group.
pub(super) fn from_names_and_watchdogs<'a>(
    files: &[&Excerpt],
    writers: &mut Writers<'a>,
    entries: &[Entry<'a>],
) {
    let (in_subgroups, numbered) = (
        watchdogs_are_in_subgroups(writers, entries),
        are_numbered_by_rank(files, &writers.rows),
    );
    for rows in writers
        .rows
        .chunk_by_mut(|a, b| a.stream.file == b.stream.file)
    {
        let path = &files[rows[0].stream.file].path;
        let named = paths::log_rank(path).or(paths::trailing_number(path).filter(|_| numbered));
        let fits = |named: &u32| {
            rows.iter()
                .all(|it| it.who.rank.is_none_or(|rank| rank == *named) && it.agent.is_none())
        };
        let named = named.filter(fits);
        for writer in rows {
            writer.who.rank = writer
                .who
                .rank
                .or(named)
                .or(writer.watchdog_rank.filter(|_| !in_subgroups));
        }
    }
}

/// Whether a watchdog's rank is on another host than that global rank, or timed out in two places.
fn watchdogs_are_in_subgroups<'a>(writers: &Writers<'a>, entries: &[Entry<'a>]) -> bool {
    let unranked = || {
        writers
            .rows
            .iter()
            .filter(|it| it.who.rank.is_none())
            .filter_map(|it| it.watchdog_rank.zip(it.who.host))
    };
    if writers
        .rows
        .iter()
        .all(|writer| writer.who.rank.is_some() || writer.watchdog_rank.is_none())
    {
        return false;
    }
    let ranked = writers
        .rows
        .iter()
        .filter_map(|writer| writer.who.rank.zip(writer.who.host));
    let hosts: Agreed<_, _> = ranked.chain(unranked()).collect();
    let timeouts =
        writers
            .beside(entries)
            .filter_map(|(entry, writer)| match entry.watchdog()?.event {
                watchdog::Event::TimedOut(work) if writer.who.rank.is_none() => Some((
                    writer.watchdog_rank?,
                    writer.stream.task.or(writer.who.local_rank),
                    work.sequence?,
                )),
                _ => None,
            });
    let labels: Agreed<_, _> = timeouts
        .clone()
        .map(|(rank, label, _)| (rank, label))
        .collect();
    unranked().any(|(rank, _)| hosts.get(rank).is_none())
        || timeouts
            .clone()
            .any(|(rank, ..)| labels.get(rank).is_none())
}

/// Files that hold one process each, are numbered from 0 without a gap, and agree with every rank that a line gives.
fn are_numbered_by_rank(files: &[&Excerpt], writers: &[Writer]) -> bool {
    let path = |rows: &[Writer]| &files[rows[0].stream.file].path;
    let number = |rows: &[Writer]| {
        let number = paths::trailing_number(path(rows))?;
        let one_process = paths::is_one_workers(path(rows))
            || rows
                .iter()
                .filter_map(|writer| writer.who.pid)
                .all_equal_value()
                .is_ok();
        (one_process
            && rows
                .iter()
                .all(|writer| writer.who.rank.is_none_or(|rank| rank == number)))
        .then_some(number)
    };
    let telling = writers
        .chunk_by(|a, b| a.stream.file == b.stream.file)
        .filter(|rows| {
            paths::is_one_workers(path(rows)) || rows.iter().any(|it| it.who != Identity::default())
        });
    let numbers = telling.map(number).sorted().collect_vec();
    numbers.len() > 1
        && numbers
            .iter()
            .zip(0..)
            .all(|(number, expected)| *number == Some(expected))
}
