//! Flight Recorder dumps: every rank's own record of what it issued and what finished.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use triage_corpus::{Fact, Raised};
use triage_job::{DumpFile, Identity};
use triage_parser::dump::{Collective, Dump, Group};
use triage_report::Step;

use super::coverage::Listener;
use super::pending::{Pending, Position, cite, disagreement, follow, has_equal_sizes};
use crate::{
    candidate::{Candidate, Citation, Record, Source, name},
    case::Case,
    parties::Parties,
};

/// One group, as each of its members recorded it, with the index of that member's file.
type Views<'a> = BTreeMap<u32, (usize, &'a Group)>;

pub(super) fn candidate<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let mut groups = BTreeMap::<&str, Views>::new();
    let mut dumped = FxHashSet::default();
    for DumpFile { file, rank, dump } in &case.job.dumps {
        let (Some(rank), Dump::Flight(record)) = (rank, dump) else {
            continue;
        };
        for group in &record.groups {
            let view = groups
                .entry(&group.name)
                .or_default()
                .entry(*rank)
                .or_insert((*file, group));
            *view = std::cmp::max_by_key((*file, group), *view, |(_, group)| group.issued);
            let has_entries = group.issued > 0 || group.has_transfers || group.transfer.is_some();
            dumped.extend(has_entries.then_some(*rank));
        }
    }
    let is_stuck = |group: &Group| unfinished(group).is_some() || group.transfer.is_some();
    let stuck_views = groups
        .values()
        .flatten()
        .filter(|(_, (_, group))| is_stuck(group))
        .map(|(rank, _)| Identity::rank(*rank));
    let timed_out = case
        .standing_with(Fact::TimedOut)
        .into_iter()
        .filter_map(|entry| entry.who().key());
    let stuck: Parties = stuck_views.chain(timed_out).collect();
    if stuck.is_empty() && !case.went_wrong() {
        return None;
    }
    let mismatches = groups.values().filter_map(|views| mismatch(case, views));
    if let Some(candidate) = mismatches.min_by_key(|candidate| candidate.culprits.is_empty()) {
        return Some(candidate);
    }
    let pendings = groups
        .values()
        .flat_map(|views| {
            pending(case, views, &dumped)
                .into_iter()
                .chain(transfers(case, views))
        })
        .collect_vec();
    let missing =
        follow(case, &pendings, &stuck).map(|candidate| weigh_absence(case, candidate, &dumped));
    let others = [
        fell_behind(case, &groups),
        never_started(case, &groups),
        groups
            .values()
            .find_map(|views| everyone_waits(case, views)),
    ];
    missing
        .into_iter()
        .chain(others.into_iter().flatten())
        .min_by_key(|candidate| candidate.culprits.is_empty())
}

/// A rank whose dump is absent or cut short is missing only if its log is at hand and lacks the timeout of the others.
fn weigh_absence<'a>(
    case: &Case<'a>,
    missing: Candidate<'a>,
    dumped: &FxHashSet<u32>,
) -> Candidate<'a> {
    let has_dump: FxHashSet<_> = case.job.dumps.iter().filter_map(|dump| dump.rank).collect();
    let unrecorded = || {
        missing
            .culprits
            .iter()
            .filter(|who| who.rank.is_some_and(|rank| !dumped.contains(&rank)))
    };
    let listener = Listener::new(case);
    let is_shown = |who: &Identity| {
        who.rank.is_some_and(|rank| has_dump.contains(&rank)) || listener.would_have_heard(*who)
    };
    if unrecorded().count() <= dumped.len() && unrecorded().all(is_shown) {
        return missing;
    }
    let waiting = missing
        .evidence
        .iter()
        .filter(|it| it.step == Step::Versus)
        .flat_map(|it| it.whos.iter().copied());
    let mut incomplete =
        Candidate::new(case.rule(Raised::DumpsIncomplete)).with("loggers", name(waiting));
    incomplete.values.extend(missing.values);
    incomplete.evidence = missing
        .evidence
        .into_iter()
        .map(|it| Citation {
            step: Step::Cause,
            ..it
        })
        .collect();
    incomplete
}

fn unfinished(group: &Group) -> Option<&Collective> {
    group
        .collectives
        .iter()
        .find(|collective| !collective.finished)
}

fn entry(group: &Group, sequence: u64) -> Option<&Collective> {
    group
        .collectives
        .iter()
        .find(|collective| collective.sequence == sequence)
}

fn place(group: &Group, sequence: u64) -> String {
    let description =
        Some(&group.description).filter(|text| !text.is_empty() && *text != "undefined");
    format!(
        "collective {sequence} of group {}{}",
        group.name,
        description.map_or(String::new(), |text| format!(" ({text})"))
    )
}

fn call(collective: &Collective) -> String {
    let Collective {
        operation,
        elements,
        dtype,
        ..
    } = collective;
    if has_equal_sizes(operation) && !operation.contains("barrier") {
        format!("{operation} of {elements} {dtype}")
    } else {
        operation.clone()
    }
}

fn member<'a>(
    case: &Case<'a>,
    rank: u32,
    (file, group): (usize, &Group),
    sequence: u64,
) -> Position<'a> {
    let (text, stack) = match entry(group, sequence) {
        Some(collective) => {
            let state = if collective.finished {
                "finished"
            } else if collective.is_running {
                "started, not finished"
            } else {
                "not finished"
            };
            (
                format!("{}: {}, {state}", place(group, sequence), call(collective)),
                collective.stack.clone(),
            )
        }
        None => (
            format!("its last call was {}", place(group, group.issued)),
            Vec::new(),
        ),
    };
    Position::recorded(
        case.job.who(rank),
        Some(Record {
            file,
            line: None,
            text,
            stack,
        }),
    )
}

fn mismatch<'a>(case: &Case<'a>, views: &Views<'a>) -> Option<Candidate<'a>> {
    let sequences = views
        .values()
        .flat_map(|(_, group)| &group.collectives)
        .map(|collective| collective.sequence)
        .unique()
        .sorted();
    let same = |a: &Collective, b: &Collective| {
        a.operation == b.operation
            && (a.elements == b.elements && a.dtype == b.dtype || call(a) == call(b))
    };
    let differs = |sequence: &u64| {
        !views
            .values()
            .filter_map(|(_, group)| entry(group, *sequence))
            .tuple_windows()
            .all(|(a, b)| same(a, b))
    };
    let sequence = sequences.into_iter().find(differs)?;
    let calls = views.iter().filter_map(|(rank, view)| {
        Some((
            call(entry(view.1, sequence)?),
            member(case, *rank, *view, sequence),
        ))
    });
    disagreement(
        case,
        &place(views.values().next()?.1, sequence),
        calls.collect(),
    )
}

fn members(case: &Case, views: &Views) -> Vec<u32> {
    match views
        .values()
        .map(|(_, group)| *group)
        .find(|group| !group.members.is_empty())
    {
        Some(group) => group.members().collect(),
        None if views.values().any(|(_, group)| group.name == "0") => {
            (0..case.job.size()).collect()
        }
        None => views.keys().copied().collect(),
    }
}

fn pending<'a>(case: &Case<'a>, views: &Views<'a>, dumped: &FxHashSet<u32>) -> Option<Pending<'a>> {
    let issued = || {
        views
            .iter()
            .filter(|(rank, _)| dumped.contains(rank))
            .map(|(_, (_, group))| group.issued)
    };
    // Collectives count from 1: a group that only sends and receives has none to wait in.
    let (least, most) = issued()
        .minmax()
        .into_option()
        .filter(|(_, most)| *most > 0)?;
    let first_unfinished = views
        .values()
        .filter_map(|(_, group)| unfinished(group))
        .map(|collective| collective.sequence)
        .min();
    // Gloo marks work that failed as finished, so there only the counts tell.
    let sequence = if least < most && (first_unfinished.is_some() || case.went_wrong()) {
        least + 1
    } else {
        first_unfinished.or(case.went_wrong().then_some(most))?
    };
    let (mut waiting, mut awaited) = (Vec::new(), Vec::new());
    let members = members(case, views);
    for (seat, &rank) in (0..).zip(&members) {
        let is_held_up =
            |group| waits_for_a_skipped_transfer(views, &members, (seat, group), sequence);
        match views.get(&rank).filter(|_| dumped.contains(&rank)) {
            Some(view) if view.1.issued >= sequence && !is_held_up(view.1) => {
                waiting.push(member(case, rank, *view, sequence))
            }
            Some(view) => awaited.push(member(case, rank, *view, sequence)),
            // Its ring may have dropped this group's entries.
            None if dumped.contains(&rank) => {}
            None => awaited.push(Position {
                who: case.job.who(rank),
                record: None,
            }),
        }
    }
    let at = place(views.values().next()?.1, sequence);
    let is_unfinished = |(_, group): &(usize, &Group)| position(group) == sequence;
    let is_pending = !awaited.is_empty() || views.values().all(is_unfinished);
    (!waiting.is_empty() && is_pending).then_some(Pending {
        at,
        waiting,
        awaited,
    })
}

/// Whether the member at `seat` has a send or receive just before collective `sequence`, to which its peer went without one.
fn waits_for_a_skipped_transfer(
    views: &Views,
    members: &[u32],
    (seat, group): (u32, &Group),
    sequence: u64,
) -> bool {
    group.transfer.as_ref().is_some_and(|(_, peer)| {
        let before = group.last_transfers.get(peer);
        let peers_view = members.get(*peer as usize).and_then(|rank| views.get(rank));
        before.is_some_and(|before| before.checked_add(1) == Some(sequence))
            && peers_view.is_some_and(|(_, other)| {
                other.issued >= sequence && other.last_transfers.get(&seat) < before
            })
    })
}

/// A send or receive waits for its peer, unless that peer has posted the other half.
fn transfers<'a>(case: &Case<'a>, views: &Views<'a>) -> Vec<Pending<'a>> {
    let pending = || {
        views.iter().filter_map(|(rank, (file, group))| {
            Some((*rank, *file, *group, group.transfer.as_ref()?))
        })
    };
    let members = if pending().next().is_some() {
        members(case, views)
    } else {
        Vec::new()
    };
    let unanswered =
        |(rank, file, group, (operation, peer)): (u32, usize, &Group, &(String, u32))| {
            let peer = *members.get(*peer as usize)?;
            let answer = views
                .get(&peer)
                .and_then(|(_, group)| group.transfer.as_ref());
            let answered = answer.is_some_and(|(other, back)| {
                members.get(*back as usize) == Some(&rank)
                    && other.starts_with("send") != operation.starts_with("send")
            });
            let (own_call, missing_call, from, to) = match operation.starts_with("send") {
                true => ("send to", "recv from", rank, peer),
                false => ("recv from", "send to", peer, rank),
            };
            let at = format!(
                "the send/recv from rank {from} to rank {to} in group {}",
                group.name
            );
            let record = |file, text| {
                Some(Source::Record(Record {
                    file,
                    line: None,
                    text,
                    stack: Vec::new(),
                }))
            };
            let waiting = vec![Position {
                who: case.job.who(rank),
                record: record(
                    file,
                    format!(
                        "{own_call} rank {peer} in group {}: not finished",
                        group.name
                    ),
                ),
            }];
            let awaited = vec![Position {
                who: case.job.who(peer),
                record: views.get(&peer).and_then(|(file, _)| {
                    record(*file, format!("no matching {missing_call} rank {rank}"))
                }),
            }];
            (!answered).then_some(Pending {
                at,
                waiting,
                awaited,
            })
        };
    pending().filter_map(unanswered).collect()
}

/// The first collective that a member has not finished.
fn position(group: &Group) -> u64 {
    unfinished(group).map_or(group.issued + 1, |collective| collective.sequence)
}

/// The members that are stuck in a collective which at least as many others have finished.
fn fell_behind<'a>(case: &Case<'a>, groups: &BTreeMap<&str, Views<'a>>) -> Option<Candidate<'a>> {
    let mut candidate = Candidate::new(case.rule(Raised::RankFellBehind));
    let mut culprits = Vec::new();
    for views in groups.values() {
        let Some(stuck) = views
            .values()
            .filter_map(|(_, group)| unfinished(group))
            .min_by_key(|stuck| stuck.sequence)
        else {
            continue;
        };
        let (behind, past): (Vec<_>, Vec<_>) = views
            .iter()
            .partition(|(_, (_, group))| position(group) <= stuck.sequence);
        // A member with no dump may have issued something else, which lets only some of the others through.
        let unseen = members(case, views).len().saturating_sub(views.len());
        // A broadcast or a reduce can end on some members and not on others, whoever is at fault.
        if behind.len() + unseen > past.len() || matches!(&*stuck.operation, "broadcast" | "reduce")
        {
            continue;
        }
        let members = |views: Vec<(&u32, &(usize, &Group))>| {
            views
                .into_iter()
                .map(|(rank, view)| member(case, *rank, *view, stuck.sequence))
                .collect_vec()
        };
        let (behind, past) = (members(behind), members(past));
        if culprits.is_empty() {
            candidate = candidate.with(
                "collective",
                place(views.values().next()?.1, stuck.sequence),
            );
            candidate.evidence.extend(
                cite(Step::Cause, &behind)
                    .into_iter()
                    .chain(cite(Step::Versus, &past)),
            );
        }
        culprits.extend(behind.iter().map(|member| member.who));
    }
    (!culprits.is_empty()).then(|| candidate.blaming(culprits))
}

/// The few whose GPUs have not begun a collective that all have issued and the others' are in.
fn never_started<'a>(case: &Case<'a>, groups: &BTreeMap<&str, Views<'a>>) -> Option<Candidate<'a>> {
    let is_running = |group: &Group| unfinished(group).is_some_and(|it| it.is_running);
    // A GPU that is in another group's collective, or in a transfer, is itself waiting.
    let waiting: FxHashSet<_> = groups
        .values()
        .flatten()
        .filter(|(_, (_, group))| is_running(group) || group.transfer.is_some())
        .map(|(rank, _)| *rank)
        .collect();
    groups.values().find_map(|views| {
        let sequence = stuck_together(case, views)?;
        let late = views.iter().filter(|(rank, _)| !waiting.contains(rank));
        let running = views.iter().filter(|(_, (_, group))| is_running(group));
        if !(1..=running.clone().count()).contains(&late.clone().count()) {
            return None;
        }
        let position =
            |(rank, view): (&u32, &(usize, &Group))| member(case, *rank, *view, sequence);
        let (late, running) = (
            late.map(position).collect_vec(),
            running.map(position).collect_vec(),
        );
        let mut candidate = Candidate::new(case.rule(Raised::GpuNeverStarted))
            .with("collective", place(views.values().next()?.1, sequence))
            .blaming(late.iter().map(|member| member.who));
        candidate.evidence.extend(cite(Step::Cause, &late));
        candidate.evidence.extend(cite(Step::Versus, &running));
        Some(candidate)
    })
}

/// The collective that every member has issued, and that is the first unfinished one of each.
fn stuck_together(case: &Case, views: &Views) -> Option<u64> {
    let mut firsts = views
        .values()
        .map(|(_, group)| Some(unfinished(group)?.sequence));
    let sequence = firsts.all_equal_value().ok()??;
    (views.len() == members(case, views).len()).then_some(sequence)
}

fn everyone_waits<'a>(case: &Case<'a>, views: &Views<'a>) -> Option<Candidate<'a>> {
    let sequence = stuck_together(case, views)?;
    let positions = views
        .iter()
        .map(|(rank, view)| member(case, *rank, *view, sequence))
        .collect_vec();
    let mut candidate = Candidate::new(case.rule(Raised::EveryoneWaits))
        .with("collective", place(views.values().next()?.1, sequence));
    candidate.evidence.extend(cite(Step::Cause, &positions));
    Some(candidate)
}
