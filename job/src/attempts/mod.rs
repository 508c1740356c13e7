//! Tells restarts, requeues and appended launches apart, and lines the logs' attempts up with one another.

mod joined;
mod launches;
mod reruns;
mod uncounted;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use triage_corpus::Fact;
use triage_parser::{Supervisor, Time};
use triage_scan::Excerpt;

use crate::{
    entry::{Entry, by_file},
    paths,
};

#[derive(Clone, Default)]
pub(crate) struct Attempt<'a> {
    pub entries: Vec<Entry<'a>>,
    /// The files that end in this attempt.
    pub last_of: Vec<usize>,
}

/// A file, or one of the logs that were joined into it.
struct Log<'a> {
    file: usize,
    entries: &'a [Entry<'a>],
    /// The index of the first entry of each attempt but the first.
    cuts: Vec<usize>,
    /// What its path shares with that of the same process's other stream.
    stem: String,
    /// The number that its path gives its attempt.
    folder: Option<u32>,
}

impl Log<'_> {
    fn attempt_of(&self, first: usize, index: usize) -> usize {
        first + self.cuts.partition_point(|cut| *cut <= index)
    }

    /// The first time in each of its attempts, if they all have one.
    fn starts(&self) -> Option<Vec<Time>> {
        let bounds = [&[0], &self.cuts[..], &[self.entries.len()]].concat();
        let start = |(from, to)| self.entries[from..to].iter().find_map(own_time);
        bounds.into_iter().tuple_windows().map(start).collect()
    }

    /// The attempt in which it fell silent, among those that start at `starts`. A run with fewer ranks leaves the
    /// other ranks' files as they were.
    fn last_attempt(&self, starts: &[Time]) -> Option<usize> {
        let own_last = &self.entries[self.cuts.last().copied().unwrap_or(0)..];
        let end = own_last.iter().rev().find_map(own_time)?;
        let since = |start: &Time| end.seconds_after(*start) + launches::LAUNCH_SPREAD;
        let begun = starts.iter().map(since).enumerate();
        let latest = begun.filter(|(_, seconds)| *seconds >= 0);
        Some(latest.min_by_key(|(_, seconds)| *seconds)?.0)
    }

    /// The log of a launcher that stopped its workers to restart them, and shows nothing of the next attempt.
    fn was_left_behind(&self) -> bool {
        let last = self.entries.iter().rfind(|entry| !entry.is_output());
        last.is_some_and(Entry::ends_a_run)
            && !self
                .entries
                .iter()
                .any(|entry| entry.is(Fact::GaveUp) || entry.is(Fact::Stopped))
    }
}

/// The scheduler and the kernel may be in another time zone than the job's container.
fn own_time(entry: &Entry) -> Option<Time> {
    let is_another_clock = entry.writer.is_kernel
        || entry.writer.supervisor == Some(Supervisor::Slurmstepd)
        || entry.is_output() && entry.time().is_none();
    entry.stamp.filter(|_| !is_another_clock)
}

/// The attempts, oldest first, from the entries of all files.
pub(crate) fn split<'a>(files: &[&Excerpt], mut entries: Vec<Entry<'a>>) -> Vec<Attempt<'a>> {
    let of_files = by_file(&mut entries, files.len())
        .into_par_iter()
        .enumerate();
    let logs: Vec<_> = of_files
        .flat_map_iter(|(file, entries)| {
            let folder = paths::torchrun_folders(&files[file].path).map(|(attempt, _)| attempt);
            joined::parts(entries).into_iter().map(move |entries| Log {
                file,
                cuts: launches::cuts(entries),
                entries,
                stem: paths::stem(&files[file].path),
                folder,
            })
        })
        .collect();
    let (count, firsts) = first_attempts(&logs);
    let mut attempts = vec![Attempt::default(); count];
    for (log, first) in logs.iter().zip(&firsts) {
        if log
            .entries
            .first()
            .is_none_or(|entry| entry.stream().part == 0)
        {
            attempts[first + log.cuts.len()].last_of.push(log.file);
        }
    }
    if let [only] = &mut attempts[..] {
        only.entries = entries;
        return attempts;
    }
    let numbers = logs.iter().zip(firsts).flat_map(|(log, first)| {
        let leftovers = uncounted::leftovers(log.entries, &log.cuts);
        (0..log.entries.len()).map(move |index| {
            leftovers
                .binary_search(&index)
                .is_err()
                .then(|| log.attempt_of(first, index))
        })
    });
    let numbers = numbers.collect_vec();
    let mut sizes = vec![0; count];
    for number in numbers.iter().flatten() {
        sizes[*number] += 1;
    }
    for (attempt, size) in attempts.iter_mut().zip(sizes) {
        attempt.entries.reserve_exact(size);
    }
    for (entry, number) in entries.into_iter().zip(numbers) {
        if let Some(number) = number {
            attempts[number].entries.push(entry);
        }
    }
    attempts
}

/// The number of attempts, and the one in which each log starts.
fn first_attempts(logs: &[Log]) -> (usize, Vec<usize>) {
    let folders = logs
        .iter()
        .filter_map(|log| log.folder)
        .sorted()
        .dedup()
        .collect_vec();
    let count = logs
        .iter()
        .map(|log| log.cuts.len() + 1)
        .chain([folders.len(), 1])
        .max()
        .unwrap_or(1);
    let fullest = logs
        .iter()
        .find(|log| count > 1 && log.cuts.len() + 1 == count);
    let clock = fullest.and_then(|log| Some((&log.stem, log.starts()?)));
    let by_its_time = |log: &Log| {
        let (_, starts) = clock.as_ref().filter(|(stem, _)| **stem != log.stem)?;
        Some(log.last_attempt(starts)?.saturating_sub(log.cuts.len()))
    };
    // Where their times do not tell, logs are aligned at their ends, because a host may have joined late.
    let first_attempt = |log: &Log| {
        let latest = count - 1 - log.cuts.len();
        match log.folder {
            Some(number) => {
                latest.min(count - folders.len() + folders.partition_point(|other| *other < number))
            }
            None if latest > 0 && log.was_left_behind() => 0,
            None => by_its_time(log).unwrap_or(latest),
        }
    };
    let mut firsts = logs.iter().map(first_attempt).collect_vec();
    if count > 1 {
        // A file of one process belongs to the attempt in which a launcher names that process.
        let mut named = FxHashMap::default();
        for (log, first) in logs.iter().zip(&firsts) {
            for (index, entry) in log
                .entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| entry.ends_a_run())
            {
                named.extend(
                    entry
                        .who()
                        .pid
                        .map(|pid| (pid, log.attempt_of(*first, index))),
                );
            }
        }
        for (log, first) in logs
            .iter()
            .zip(&mut firsts)
            .filter(|(log, _)| log.cuts.is_empty() && log.folder.is_none())
        {
            let telling = log.entries.iter().filter(|entry| !entry.is_output());
            if let Ok(Some(pid)) = telling.map(|entry| entry.who().pid).all_equal_value() {
                *first = named.get(&pid).copied().unwrap_or(*first);
            }
        }
    }
    (count, firsts)
}
