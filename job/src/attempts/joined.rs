//! Finds the logs in the output of `cat logs/*` or `kubectl logs`, which stand one after another and ran side by side.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use triage_corpus::Fact;
use triage_parser::nccl::Event;

use super::own_time;
use crate::entry::{Entry, Stream, Writer};

/// A retry starts after the run before it, and makes communicators of its own. The next host's log does neither.
pub(super) fn parts<'e, 'a>(mut entries: &'e mut [Entry<'a>]) -> Vec<&'e mut [Entry<'a>]> {
    let starts = starts(entries);
    let mut parts: Vec<_> = starts
        .iter()
        .rev()
        .filter_map(|start| entries.split_off_mut(*start..))
        .collect();
    parts.push(entries);
    parts.reverse();
    for (part, entries) in (0..).zip(&mut parts).skip(1) {
        let mut writers = FxHashMap::default();
        for entry in entries.iter_mut() {
            let old = &entry.writer;
            let in_part = || {
                let stream = Stream { part, ..old.stream };
                Arc::new(Writer { stream, ..**old })
            };
            entry.writer = writers.entry(old.clone()).or_insert_with(in_part).clone();
        }
    }
    parts
}

fn starts(entries: &[Entry]) -> Vec<usize> {
    let Some(first) = entries.iter().position(|entry| entry.is(Fact::Launched)) else {
        return Vec::new();
    };
    let is_repeat = |index: &usize| {
        entries[*index].is(Fact::Launched) && entries[*index].repeats(&entries[first])
    };
    let banners: Vec<_> = (first..entries.len())
        .filter(is_repeat)
        .chain([entries.len()])
        .collect();
    let is_next_log = |&[before, start, end]: &[usize; 3]| {
        let (earlier, later) = (&entries[before..start], &entries[start..end]);
        earlier.iter().any(is_under_way)
            && (goes_back(earlier, &later[0]) || share_a_communicator(earlier, later))
    };
    banners
        .windows(3)
        .map(|three| [three[0], three[1], three[2]])
        .filter(is_next_log)
        .map(|[_, start, _]| start)
        .collect()
}

fn is_under_way(entry: &Entry) -> bool {
    entry.ends_a_run()
        || matches!(
            entry.fact(),
            Some(Fact::TimedOut | Fact::Progress | Fact::Finished | Fact::SaidFinished)
        )
}

fn goes_back(earlier: &[Entry], banner: &Entry) -> bool {
    // The lines that frame the banner stand before it, and have its time.
    let known = earlier.iter().filter(|entry| !entry.is_output());
    let latest = known.rev().find_map(own_time);
    banner
        .stamp
        .zip(latest)
        .is_some_and(|(now, latest)| latest.seconds_after(now) > 0)
}

/// The same communicator, with another rank in it.
fn share_a_communicator(earlier: &[Entry], later: &[Entry]) -> bool {
    let member = |entry: &Entry| match entry.event()? {
        Event::Comm(comm) => Some((comm.id()?, comm.rank)),
        _ => None,
    };
    let Some((id, rank)) = later.iter().find_map(member) else {
        return false;
    };
    let ranks = || {
        earlier
            .iter()
            .filter_map(member)
            .filter(|(other, _)| *other == id)
    };
    ranks().next().is_some() && ranks().all(|(_, other)| other != rank)
}
