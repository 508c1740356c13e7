//! Joins the counts of COLL lines to the communicators that they belong to.

use std::{hash::BuildHasher, sync::Arc};

use hashbrown::HashTable;
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};
use triage_scan::CallTrack;

use crate::{Writer, communicators::Communicator, entry::Content, identity::Identity, job::Job};

/// A member, with its file and track unless it has made no call on this communicator.
pub type Caller<'a> = (Arc<Writer<'a>>, Option<(usize, &'a CallTrack)>);

impl<'a> Job<'a> {
    /// The members of each communicator whose calls can be compared by their positions.
    pub fn callers(&self) -> Vec<Vec<Caller<'a>>> {
        let mut groups = groups(self);
        leave_out_torn(self, &mut groups);
        groups
    }
}

/// A lost line shifts every later call of its process, so that process is compared with nobody.
fn leave_out_torn(job: &Job, groups: &mut [Vec<Caller>]) {
    let (mut processes, mut communicators) = (FxHashSet::default(), FxHashSet::default());
    for entry in &job.entries {
        match (&entry.content, entry.who().pid) {
            (Content::TornCall(_), Some(pid)) => _ = processes.insert((entry.file(), pid)),
            (Content::TornCall(Some(comm)), None) => {
                _ = communicators.insert((entry.file(), *comm))
            }
            _ => {}
        }
    }
    // Output that is stuck to the front of a line changes its host's name, and so counts the call for nobody.
    let is_known = |host: &str| job.hosts.contains_key(&Some(host));
    let is_glued =
        |host: &str| !is_known(host) && host.char_indices().any(|(at, _)| is_known(&host[at..]));
    for of_a_host in job.calls.chunk_by(|(_, a), (_, b)| a.host == b.host) {
        if of_a_host[0].1.host.as_deref().is_some_and(is_glued) {
            processes.extend(
                of_a_host
                    .iter()
                    .filter_map(|(file, track)| Some((*file, track.pid?))),
            );
        }
    }
    if processes.is_empty()
        && communicators.is_empty()
        && job.files.iter().all(|file| file.damaged_lines == 0)
    {
        return;
    }
    let is_torn = |(file, track): (usize, &CallTrack)| {
        let has_a_gap = job.files[file].damaged_lines > 0 && job.files[file].problem.is_some();
        has_a_gap
            || track
                .pid
                .is_some_and(|pid| processes.contains(&(file, pid)))
            || communicators.contains(&(file, track.comm))
    };
    groups
        .iter_mut()
        .for_each(|group| group.retain(|(_, track)| !track.is_some_and(is_torn)));
}

fn groups<'a>(job: &Job<'a>) -> Vec<Vec<Caller<'a>>> {
    let key = |track: &'a CallTrack| (track.host.as_deref(), track.pid, track.comm);
    let hash = |key: (Option<&str>, Option<u32>, u64)| FxBuildHasher.hash_one(key);
    // Indices into the job's calls, since a map with its own keys would be the largest thing in a large job.
    let (mut tracks, track) = (HashTable::with_capacity(job.calls.len()), |at: &u32| {
        job.calls[*at as usize].1
    });
    for (at, (_, new)) in (0..).zip(&job.calls) {
        let place = tracks.entry(
            hash(key(new)),
            |old| key(track(old)) == key(new),
            |old| hash(key(track(old))),
        );
        let known = place.or_insert(at).into_mut();
        // Of the copies of one process's log, the longest counts.
        if new.count >= track(known).count {
            *known = at;
        }
    }
    if job.communicators.is_empty() {
        let callers: FxHashSet<_> = job
            .calls
            .iter()
            .map(|(_, track)| (track.host.as_deref(), track.pid))
            .collect();
        // Without init lines, only a communicator as large as the job can be joined.
        let world = job
            .calls
            .iter()
            .filter(|(_, track)| track.size == Some(callers.len() as u32));
        let world = world
            .map(|(file, track)| {
                let who = Identity {
                    host: track.host.as_deref(),
                    pid: track.pid,
                    ..Identity::default()
                };
                (
                    Arc::new(Writer {
                        who,
                        ..Writer::default()
                    }),
                    Some((*file, *track)),
                )
            })
            .collect_vec();
        return if world.iter().map(|(writer, _)| writer.who).all_unique() {
            vec![world]
        } else {
            Vec::new()
        };
    }
    let distinct = job
        .communicators
        .par_iter()
        .filter(|communicator| communicator.is_distinct && communicator.size > 1);
    let group = |communicator: &Communicator<Arc<Writer<'a>>>| {
        // A track counts the calls since its address was last used for a new communicator.
        let members = communicator
            .members
            .iter()
            .filter(|member| member.was_ready && !member.is_replaced);
        let mut callers = Vec::with_capacity(communicator.members.len());
        callers.extend(members.map(|member| {
            let wanted = (member.who().host, member.who().pid, member.pointer);
            let found = tracks.find(hash(wanted), |at| key(track(at)) == wanted);
            (
                member.writer.clone(),
                found.map(|at| job.calls[*at as usize]),
            )
        }));
        callers
    };
    distinct.map(group).collect()
}
