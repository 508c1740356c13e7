//! What the timeouts themselves show: who disagrees, and who is not among them.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_corpus::{Confidence, Fact, Raised, Trait};
use triage_job::{Content, Entry, Identity};
use triage_parser::watchdog::{Event, Line, Work};
use triage_report::{Step, Wait};

use super::pending::{Position, disagreement, has_equal_sizes};
use crate::{
    candidate::{Candidate, candidates_of, name},
    case::Case,
};

struct Timeout<'a> {
    entry: &'a Entry<'a>,
    /// Unknown in old versions for any group but the world.
    group: Option<&'a str>,
    work: Work<'a>,
}

impl Timeout<'_> {
    /// Sends and receives are counted apart, and differently on each rank.
    fn collective(&self) -> Option<(&str, u64)> {
        let is_transfer = matches!(
            self.work.operation?,
            "SEND" | "RECV" | "RECVANYSOURCE" | "COALESCED"
        );
        self.group.zip(self.work.sequence).filter(|_| !is_transfer)
    }

    fn place(&self) -> String {
        let operation = self.work.operation.unwrap_or("a collective");
        let sequence = self
            .work
            .sequence
            .map_or(String::new(), |sequence| format!(" number {sequence}"));
        format!(
            "{operation}{sequence}{}",
            self.group
                .filter(|group| *group != "0")
                .map_or(String::new(), |group| format!(" of group {group}"))
        )
    }
}

fn lines<'a>(case: &Case<'a>) -> impl Iterator<Item = (&'a Entry<'a>, Line<'a>)> {
    case.job
        .entries
        .iter()
        .filter_map(|entry| Some((entry, entry.watchdog()?)))
}

/// Each rank's timeouts, once each. The line after a timeout names its group.
fn read<'a>(case: &Case<'a>) -> Vec<Timeout<'a>> {
    let named = lines(case).filter_map(|(entry, line)| match line.event {
        Event::Failed { sequence, .. } => Some(((entry.who().rank, sequence), line.group?)),
        _ => None,
    });
    let groups: FxHashMap<_, _> = named.collect();
    let timeouts = lines(case)
        .filter(|(entry, _)| entry.who().rank.is_some())
        .filter_map(|(entry, line)| {
            let Event::TimedOut(work) = line.event else {
                return None;
            };
            let in_world = (line.group_rank == entry.who().rank).then_some("0");
            let group = work
                .sequence
                .and_then(|sequence| groups.get(&(entry.who().rank, sequence)).copied())
                .or(line.group)
                .or(in_world);
            Some(Timeout { entry, group, work })
        });
    timeouts
        .unique_by(|timeout| {
            (
                timeout.entry.who().rank,
                timeout.group,
                timeout.work.sequence,
                timeout.work.operation,
            )
        })
        .collect()
}

pub(super) fn mismatch<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let timeouts = read(case);
    let mut collectives = BTreeMap::<_, Vec<_>>::new();
    for timeout in &timeouts {
        collectives
            .entry(timeout.collective())
            .or_default()
            .push(timeout);
    }
    collectives.into_iter().find_map(|(collective, timeouts)| {
        let (group, sequence) = collective?;
        // Old versions print no group, so a rank that appears twice shows that these are several.
        let sized = timeouts
            .iter()
            .all(|timeout| timeout.work.elements.is_some());
        let call = |timeout: &&Timeout<'a>| {
            let operation = timeout.work.operation.unwrap_or_default();
            let elements = timeout
                .work
                .elements
                .filter(|_| sized && has_equal_sizes(operation));
            (
                elements.map_or(operation.to_owned(), |elements| {
                    format!("{operation} of {elements}")
                }),
                Position::at(timeout.entry),
            )
        };
        let one_group = timeouts
            .iter()
            .map(|timeout| timeout.entry.who().rank)
            .all_unique();
        disagreement(
            case,
            &format!("collective {sequence} of group {group}"),
            timeouts.iter().map(call).collect(),
        )
        .filter(|_| one_group)
        .map(|candidate| {
            if timeouts
                .iter()
                .all(|timeout| timeout.entry.writer.has_rank_prefix)
            {
                candidate
            } else {
                candidate.at_most(Confidence::Medium)
            }
        })
    })
}

pub(super) fn stuck_alone<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let stuck = case.standing_with(Fact::WatchdogStuck);
    let timed_out = case.standing_with(Fact::TimedOut);
    let who = stuck
        .iter()
        .map(|entry| entry.who().key())
        .all_equal_value()
        .ok()??;
    let alone =
        !timed_out.is_empty() && timed_out.iter().all(|entry| entry.who().key() != Some(who));
    alone.then(|| {
        Candidate::from_entries(case, case.rule(Raised::OneWatchdogStuck), &stuck)
            .blaming([stuck[0].who()])
    })
}

pub(super) fn missing<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let (job, timed_out, timeouts) = (case.job, case.standing_with(Fact::TimedOut), read(case));
    let victims: FxHashSet<u32> = timed_out
        .iter()
        .filter_map(|entry| entry.who().rank)
        .collect();
    let earliest = timeouts.iter().min_by_key(|timeout| {
        (
            timeout.collective().is_none_or(|(group, _)| group != "0"),
            timeout.work.sequence,
        )
    });
    let place = earliest.map_or("a collective".to_owned(), Timeout::place);
    let in_world = earliest
        .and_then(Timeout::collective)
        .filter(|(group, _)| *group == "0")
        .map(|(_, sequence)| sequence as i64);
    let signals = lines(case).filter_map(|(entry, line)| match line.event {
        Event::DumpSignal {
            enqueued,
            completed,
            ..
        } => Some((entry, entry.who().rank?, enqueued, completed)),
        _ => None,
    });
    let signals = signals.collect_vec();
    let waiting = name(timed_out.iter().map(|entry| entry.who()));
    let finish = |mut candidate: Candidate<'a>| {
        candidate.waits.push(Wait {
            waiting: waiting.clone(),
            awaited: name(candidate.culprits.iter().copied()),
            at: place.clone(),
        });
        candidate
            .with("collective", &place)
            .citing(Step::Versus, &timed_out)
    };

    // The dump signal is the only word from a rank that never entered.
    let only_world = timeouts.iter().all(|timeout| timeout.group == Some("0"));
    let short = signals.iter().filter(|(_, rank, enqueued, completed)| {
        !victims.contains(rank)
            && enqueued == completed
            && in_world.is_some_and(|sequence| *enqueued < sequence)
    });
    let short = short.map(|(entry, ..)| *entry).collect_vec();
    if !short.is_empty() && (only_world || short.len() < victims.len()) {
        return Some(finish(
            Candidate::new(case.rule(Raised::RankNeverEntered))
                .citing(Step::Cause, &short)
                .blaming(short.iter().map(|entry| entry.who())),
        ));
    }

    if victims.is_empty() {
        return None;
    }
    let witnesses = case.witnesses();
    let is_quiet =
        |rank: &u32| !victims.contains(rank) && !witnesses.contains(Identity::rank(*rank));
    let entered = signals.iter().filter(|(.., enqueued, completed)| {
        enqueued > completed || in_world.is_some_and(|sequence| *enqueued >= sequence)
    });
    let entered: FxHashSet<u32> = entered.map(|(_, rank, ..)| *rank).collect();
    let quiet = (0..job.size())
        .filter(|rank| is_quiet(rank) && !entered.contains(rank))
        .map(|rank| job.who(rank))
        .collect_vec();
    // Silence proves something only in a log that runs on to its launcher's last words.
    let ended: FxHashSet<_> = job
        .entries
        .iter()
        .filter(|entry| {
            entry.ends_a_run() && entry.role() != Some(triage_corpus::Role::Symptom)
                || entry.is(Fact::Exited)
        })
        .map(|entry| entry.who().host)
        .collect();
    let is_heard = |who: &Identity| {
        if job.named_hosts().nth(1).is_some() {
            who.host.is_some()
        } else {
            !ended.is_empty()
        }
    };
    let one_host = quiet.iter().map(|who| who.host).all_equal() && quiet.first()?.host.is_some();
    let few = quiet.len() == 1 && (victims.len() > 1 || job.stated_size.is_some())
        || 4 * quiet.len() <= victims.len()
        || one_host && 2 * quiet.len() <= victims.len();
    let folded = timed_out.iter().any(|entry| {
        entry.writer.is_relayed
            || entry.who().rank.is_none() && matches!(entry.content, Content::Exception(_))
    });
    // A pipeline's last stage may have nothing left to wait for.
    let only_transfers = !timeouts.is_empty()
        && timeouts
            .iter()
            .all(|timeout| matches!(timeout.work.operation, Some("SEND" | "RECV")));
    if only_transfers || !few || folded || ended.is_empty() {
        return None;
    }
    let candidate =
        finish(Candidate::new(case.rule(Raised::RankDidNotTimeOut)).blaming(quiet.iter().copied()));
    // Where a log stops early, or most other ranks' timeouts are not here either, this one's may have been cut off.
    let ends_early =
        |who: &Identity| who.host.is_some() && !ended.contains(&who.host) && !ended.contains(&None);
    let may_be_cut =
        quiet.iter().any(ends_early) || 2 * victims.len() + quiet.len() < job.size() as usize;
    let candidate = if may_be_cut {
        candidate.at_most(Confidence::Low)
    } else {
        candidate
    };
    // A rank of which nothing at all is here may be in a log that was left out.
    (quiet.iter().all(is_heard) || quiet.len() == 1).then_some(candidate)
}

/// The timeouts, when nothing says who held them up.
pub(crate) fn timeouts<'a>(case: &Case<'a>) -> Vec<Candidate<'a>> {
    let place = read(case)
        .iter()
        .min_by_key(|timeout| timeout.work.sequence)
        .map(Timeout::place)
        .unwrap_or_default();
    let entries = case.standing_that_have(Trait::Timeout);
    candidates_of(case, entries)
        .into_iter()
        .map(|candidate| candidate.with("collective", &place))
        .collect()
}
