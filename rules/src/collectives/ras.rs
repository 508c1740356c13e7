//! RAS reports, as text or JSON: the ranks that do not answer, and those that have launched less than their peers.

use itertools::{Either, Itertools};
use rustc_hash::{FxHashMap, FxHashSet};
use triage_corpus::{Confidence, Raised};
use triage_job::{Entry, Identity, is_rare_pid};
use triage_parser::{
    dump::{Dump, RasRank},
    ras::Line,
};
use triage_report::{Step, count};

use super::pending::{Pending, Position, cite, follow};
use crate::{
    candidate::{Candidate, Record, Source},
    case::Case,
    parties::Parties,
};

const ANY_KIND: &str = "collective";

#[derive(Default)]
struct Findings<'a> {
    gone: Vec<Position<'a>>,
    pendings: Vec<Pending<'a>>,
}

pub(super) fn candidate<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let mut findings = Findings::default();
    let job = case.job;
    let has_text = job.entries.iter().any(|it| it.ras().is_some());
    if !has_text && !job.dumps.iter().any(|it| matches!(it.dump, Dump::Ras(_))) {
        return None;
    }
    let stacks = job.stacks.iter().map(|stack| stack.who);
    let known = job
        .ranks
        .values()
        .copied()
        .chain(stacks.filter(|who| who.rank.is_none()));
    let by_pid = known
        .filter_map(|who| Some((who.pid?, who)))
        .into_group_map();
    let by_host: FxHashMap<_, _> = by_pid
        .values()
        .flatten()
        .map(|who| ((who.host, who.pid), *who))
        .collect();
    // `global` is the rank in RAS's largest communicator, which serves where the logs give none.
    let identify = |node: &'a str, pid: u32, global: Option<u32>| {
        let host = job.host_at(node).or(Some(node));
        // RAS knows a host by an address, which only NCCL's own log ties to a name.
        let by_rank = || {
            global
                .map(|rank| job.who(rank))
                .filter(|who| who.pid == Some(pid))
        };
        let by_pid_alone = || {
            let only = by_pid.get(&pid)?.iter().exactly_one().ok()?;
            (is_rare_pid(pid) && only.rank.zip(global).is_none()).then_some(*only)
        };
        let known = by_host
            .get(&(host, Some(pid)))
            .copied()
            .or_else(by_rank)
            .or_else(by_pid_alone);
        let who = known.unwrap_or(Identity {
            host,
            pid: Some(pid),
            ..Identity::default()
        });
        let may_take_address = known.is_none() || who.rank.is_some();
        Identity {
            rank: who.rank.or(global),
            host: who.host.or(host.filter(|_| may_take_address)),
            ..who
        }
    };
    read_json(case, &identify, &mut findings);
    read_text(case, &identify, &mut findings);
    if !findings.gone.is_empty() {
        let mut candidate = Candidate::new(case.rule(Raised::RasRanksGone))
            .blaming(findings.gone.iter().map(|member| member.who));
        candidate.evidence.extend(cite(Step::Cause, &findings.gone));
        return Some(candidate);
    }
    // One report of a running job can show the same.
    follow(case, &findings.pendings, &Parties::default())
        .map(|candidate| candidate.at_most(Confidence::Medium))
}

type Identify<'a, 'f> = &'f dyn Fn(&'a str, u32, Option<u32>) -> Identity<'a>;

fn read_json<'a>(case: &Case<'a>, identify: Identify<'a, '_>, findings: &mut Findings<'a>) {
    let mut reports = case.job.dumps.iter().filter_map(|it| {
        if let Dump::Ras(report) = it.dump {
            Some((it.file, report))
        } else {
            None
        }
    });
    let Some((file, report)) = reports.next_back() else {
        return;
    };
    let Some(world) = report
        .communicators
        .iter()
        .max_by_key(|communicator| communicator.size)
    else {
        return;
    };
    let global: FxHashMap<_, _> = world
        .ranks
        .iter()
        .chain(&world.missing_ranks)
        .map(|rank| ((&rank.host, rank.pid), rank.rank))
        .collect();
    let member = |rank: &'a RasRank, text: String| Position {
        who: identify(
            &rank.host,
            rank.pid,
            global.get(&(&rank.host, rank.pid)).copied(),
        ),
        record: Some(Source::Record(Record {
            file,
            line: None,
            text: format!("process {} on {} {text}", rank.pid, rank.host),
            stack: Vec::new(),
        })),
    };
    for communicator in &report.communicators {
        findings.gone.extend(
            communicator
                .missing_ranks
                .iter()
                .map(|rank| member(rank, "does not answer".into())),
        );
        let launched = |rank: &RasRank| {
            rank.collective_counts
                .values()
                .fold(0u64, |sum, count| sum.saturating_add(*count))
        };
        let Some(least) = communicator.ranks.iter().map(launched).min() else {
            continue;
        };
        let members = communicator.ranks.iter().map(|rank| {
            (
                launched(rank),
                member(
                    rank,
                    format!(
                        "has launched {}",
                        count(launched(rank) as usize, "collective")
                    ),
                ),
            )
        });
        let (awaited, waiting): (Vec<_>, Vec<_>) = members.partition_map(|(count, member)| {
            if count == least {
                Either::Left(member)
            } else {
                Either::Right(member)
            }
        });
        let laggard = communicator
            .ranks
            .iter()
            .find(|rank| launched(rank) == least);
        let lacks = |(kind, count): &(&String, &u64)| {
            communicator
                .ranks
                .iter()
                .any(|other| other.collective_counts.get(*kind) > Some(count))
        };
        // The counts do not show the order of different kinds.
        let only_kind = laggard.and_then(|rank| {
            rank.collective_counts
                .iter()
                .filter(lacks)
                .exactly_one()
                .ok()
        });
        let (kind, count) = only_kind.map_or((ANY_KIND, least), |(kind, count)| (kind, *count));
        let at = first_missed(kind, count, &communicator.hash);
        findings
            .pendings
            .extend((!waiting.is_empty()).then_some(Pending {
                at,
                waiting,
                awaited,
            }));
    }
}

fn read_text<'a>(case: &Case<'a>, identify: Identify<'a, '_>, findings: &mut Findings<'a>) {
    let lines = case
        .job
        .entries
        .iter()
        .filter_map(|entry| Some((entry, entry.ras()?)))
        .collect_vec();
    for block in lines.chunk_by(|_, (_, next)| !matches!(next, Line::Communicator { .. })) {
        let (
            _,
            Line::Communicator {
                hash,
                incomplete,
                is_largest: is_world,
            },
        ) = block[0]
        else {
            continue;
        };
        for section in block.chunk_by(|_, (_, next)| !matches!(next, Line::Counts(_))) {
            let members = members_of(case, section, identify, is_world);
            if incomplete {
                findings
                    .gone
                    .extend(members.into_iter().map(|(_, member)| member));
                continue;
            }
            let Some(least) = members.iter().filter_map(|(count, _)| *count).min() else {
                continue;
            };
            let counted = members.into_iter().filter(|(count, _)| count.is_some());
            let (awaited, waiting): (Vec<_>, Vec<_>) =
                counted.partition_map(|(count, member)| match count == Some(least) {
                    true => Either::Left(member),
                    false => Either::Right(member),
                });
            let kind = match section[0].1 {
                Line::Counts(kind) => kind,
                _ => ANY_KIND,
            };
            let at = first_missed(kind, least, hash);
            findings
                .pendings
                .extend((!waiting.is_empty()).then_some(Pending {
                    at,
                    waiting,
                    awaited,
                }));
        }
    }
}

fn first_missed(kind: &str, launched: u64, communicator: &str) -> String {
    format!(
        "{kind} {} of communicator {communicator}",
        launched.saturating_add(1)
    )
}

/// The ranks in one list of counts, each with its count. The most numerous are not listed one by one.
fn members_of<'a>(
    case: &Case<'a>,
    section: &[(&'a Entry<'a>, Line<'a>)],
    identify: Identify<'a, '_>,
    is_world: bool,
) -> Vec<(Option<u64>, Position<'a>)> {
    let (mut members, mut listed, mut unlisted) = (Vec::new(), FxHashSet::default(), Vec::new());
    let mut current = None;
    for (index, (entry, line)) in section.iter().enumerate() {
        match *line {
            Line::Launched { ranks, operations } => {
                current = Some(operations);
                let is_listed = matches!(
                    section.get(index + 1),
                    Some((
                        _,
                        Line::Rank {
                            operations: None,
                            ..
                        }
                    ))
                );
                unlisted.extend((!is_listed).then_some((ranks, operations, *entry)));
            }
            Line::Rank {
                rank,
                pid,
                node,
                operations,
            } => {
                let who = identify(node, pid, is_world.then_some(rank));
                members.push((
                    operations.or(current),
                    Position {
                        who,
                        ..Position::at(entry)
                    },
                ));
                listed.insert(rank);
            }
            _ => {}
        }
    }
    match unlisted[..] {
        // Nobody is blamed for being left out of a list, so only ranks that are ahead are filled in.
        [(ranks, count, entry)]
            if is_world && members.iter().any(|(own, _)| *own < Some(count)) =>
        {
            let others = (0..)
                .filter(|rank| !listed.contains(rank))
                .take(ranks as usize);
            let at = |rank| Position {
                who: case.job.who(rank),
                ..Position::at(entry)
            };
            members.extend(others.map(|rank| (Some(count), at(rank))));
        }
        _ => members.extend(
            unlisted
                .iter()
                .map(|(_, count, entry)| (Some(*count), Position::at(entry))),
        ),
    }
    members
}
