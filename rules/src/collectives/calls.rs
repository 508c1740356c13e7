//! COLL lines: the collectives that each rank's host called, counted for each communicator.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_corpus::Confidence;
use triage_job::{Caller, Identity};
use triage_parser::nccl::{Call, CommPhase};
use triage_scan::CallTrack;

use super::pending::{Pending, Position, disagreement, follow};
use crate::{
    candidate::{Candidate, Record},
    case::Case,
    parties::Parties,
};

pub(crate) fn candidate<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let job = case.job;
    let closed = job
        .communicators
        .iter()
        .flat_map(|communicator| &communicator.members)
        .all(|member| member.phase > CommPhase::Ready);
    if job.calls.is_empty() || closed && !job.communicators.is_empty() && !case.went_wrong() {
        return None;
    }
    let groups = job.callers();
    if let Some(candidate) = groups
        .iter()
        .filter_map(|group| mismatch(case, group))
        .min_by_key(|candidate| candidate.culprits.is_empty())
    {
        return Some(candidate);
    }
    let pendings = groups
        .iter()
        .filter_map(|group| pending(case, group))
        .collect_vec();
    let candidate = follow(case, &pendings, &in_transfer(&groups))?;
    // The log of a running job ends unevenly too, but not with nearly all ranks at one call.
    let few = 2 * candidate.culprits.len() <= job.ranks.len().max(2)
        && (case.went_wrong() || groups.iter().all(|group| is_settled(group, &candidate)));
    few.then(|| match case.went_wrong() {
        true => candidate.at_most(Confidence::Medium),
        false if may_be_older_logs(&groups, &candidate) => candidate.only_suspecting(),
        false => candidate.at_most(Confidence::Low),
    })
}

/// Whether the laggards are whole hosts, as when one host's log was copied or flushed before the others.
/// A lone rank that lacks just the last call is more likely stuck.
fn may_be_older_logs(groups: &[Vec<Caller>], candidate: &Candidate) -> bool {
    let is_blamed = |(writer, _): &&Caller| candidate.culprits.binary_search(&writer.who).is_ok();
    let hosts: FxHashSet<_> = candidate.culprits.iter().map(|who| who.host).collect();
    let mut on_their_hosts = groups
        .iter()
        .flatten()
        .filter(|(writer, _)| hosts.contains(&writer.who.host));
    let lacks_several = |group: &Vec<Caller>| {
        let most = group.iter().map(count).max().unwrap_or(0);
        group
            .iter()
            .filter(is_blamed)
            .any(|it| count(it) + 1 < most)
    };
    on_their_hosts.all(|caller| is_blamed(&caller))
        && (candidate.culprits.len() > 1 || groups.iter().any(lacks_several))
}

fn count(caller: &Caller) -> u64 {
    caller.1.map_or(0, |(_, track)| track.count)
}

/// Call number `position`, counted from 1, with its line, if the tail still holds it.
fn call_at(track: &CallTrack, position: u64) -> Option<(u64, Call)> {
    let back = track.count.checked_sub(position)?;
    track.tail.iter().rev().nth(back as usize).copied()
}

fn member<'a>((writer, track): &Caller<'a>, position: u64) -> Position<'a> {
    let record = track.and_then(|(file, track)| {
        let (line, call) = call_at(track, position).or(track.tail.last().copied())?;
        Some(Record {
            file,
            line: Some(line),
            text: call.to_string(),
            stack: Vec::new(),
        })
    });
    Position::recorded(writer.who, record)
}

fn place(group: &[Caller], position: u64) -> String {
    format!(
        "call {position} on a communicator of {} ranks",
        group
            .iter()
            .find_map(|(_, track)| track.as_ref()?.1.size)
            .unwrap_or(group.len() as u32)
    )
}

fn mismatch<'a>(case: &Case<'a>, group: &[Caller<'a>]) -> Option<Candidate<'a>> {
    let tracks = || {
        group
            .iter()
            .filter_map(|(_, track)| Some(track.as_ref()?.1))
    };
    let start = |track: &CallTrack| track.count - track.tail.len() as u64 + 1;
    let tails = tracks().map(start).max()?..=tracks().map(|track| track.count).max()?;
    let in_tails = tails.clone().take(4096).find(|position| {
        !tracks()
            .filter_map(|track| call_at(track, *position))
            .map(|(_, call)| call)
            .all_equal()
    });
    let checkpoint = |track: &CallTrack, position: u64| {
        track
            .checkpoints
            .iter()
            .find(|checkpoint| checkpoint.0 == position)
            .copied()
    };
    let positions = tracks()
        .next()?
        .checkpoints
        .iter()
        .map(|checkpoint| checkpoint.0);
    let mut early = positions.filter(|position| in_tails.is_none_or(|later| *position < later));
    if let Some(position) = early.find(|position| {
        !tracks()
            .filter_map(|track| checkpoint(track, *position))
            .map(|found| found.1)
            .all_equal()
    }) {
        let calls = group.iter().filter_map(|(writer, track)| {
            let (file, track) = (*track)?;
            let (_, hash, line) = checkpoint(track, position)?;
            let record = Record {
                file,
                line: Some(line),
                text: "NCCL INFO … opCount …".into(),
                stack: Vec::new(),
            };
            Some((
                hash.to_string(),
                Position::recorded(writer.who, Some(record)),
            ))
        });
        let candidate = disagreement(
            case,
            &format!("or before {}", place(group, position)),
            calls.collect(),
        )?;
        return Some(
            candidate
                .with("odd", "one sequence of collectives")
                .with("usual", "another")
                .at_most(Confidence::Medium),
        );
    }
    let position = in_tails?;
    let calls = group.iter().filter_map(|caller| {
        let (_, call) = call_at(caller.1?.1, position)?;
        Some((call.in_words(), member(caller, position)))
    });
    disagreement(case, &place(group, position), calls.collect())
}

/// Hosts run ahead of their GPUs, so the call that is stuck is the laggard's next, not the others' last.
fn pending<'a>(case: &Case<'a>, group: &[Caller<'a>]) -> Option<Pending<'a>> {
    let least = group.iter().map(count).min()?;
    let (awaited, waiting): (Vec<_>, Vec<_>) =
        group.iter().partition(|caller| count(caller) == least);
    let members = |callers: Vec<&Caller<'a>>| {
        callers
            .into_iter()
            .map(|caller| member(caller, least + 1))
            .collect_vec()
    };
    // A member that printed more steps after that call did not wait in it: the laggard's log is only shorter.
    let went_on = |(_, track): &&Caller| {
        let Some((file, track)) = track else {
            return false;
        };
        let line = call_at(track, least + 1)
            .or(track.tail.first().copied())
            .map_or(u64::MAX, |(line, _)| line);
        case.job
            .work
            .after((*file, 0), line)
            .any(|work| work.last.is_own_work())
    };
    let is_stuck = case.went_wrong() || !waiting.iter().any(went_on);
    (!waiting.is_empty() && is_stuck).then(|| Pending {
        at: place(group, least + 1),
        waiting: members(waiting),
        awaited: members(awaited),
    })
}

/// The ranks whose last call is a send or a receive, in which they may be waiting.
fn in_transfer<'a>(groups: &[Vec<Caller<'a>>]) -> Parties<'a> {
    let mut last = FxHashMap::<Identity, (u64, u64)>::default();
    let mut tracks = groups.iter().flatten().filter_map(|(_, track)| *track);
    if tracks.all(|(_, track)| track.last_transfer == 0) {
        return Parties::default();
    }
    for (who, (_, track)) in groups
        .iter()
        .flatten()
        .filter_map(|(writer, track)| writer.who.key().zip(*track))
    {
        let (transfer, call) = last.entry(who).or_default();
        (*transfer, *call) = (
            track.last_transfer.max(*transfer),
            track.tail.last().map_or(0, |(line, _)| *line).max(*call),
        );
    }
    last.into_iter()
        .filter(|(_, (transfer, call))| transfer > call)
        .map(|(who, _)| who)
        .collect()
}

/// Whether the members that are ahead of a culprit have come to rest at nearly one call.
fn is_settled(group: &[Caller], candidate: &Candidate) -> bool {
    let others = group
        .iter()
        .filter(|(writer, _)| candidate.culprits.binary_search(&writer.who).is_err());
    others.map(count).unique().count() <= 3
}
