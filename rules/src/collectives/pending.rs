//! Follows waits across groups to the rank that waits for nobody, whichever source tells of them.

use std::collections::BTreeMap;

use itertools::Itertools;
use triage_corpus::{Confidence, Raised};
use triage_job::{Entry, Identity};
use triage_report::{Step, Wait};

use crate::{
    candidate::{Candidate, Citation, Record, Source, name},
    case::Case,
    parties::Parties,
};

const MAX_CHAIN: usize = 16;

/// A member of a group, and where its position is on record.
#[derive(Clone)]
pub(super) struct Position<'a> {
    pub who: Identity<'a>,
    pub record: Option<Source<'a>>,
}

impl<'a> Position<'a> {
    pub(super) fn at(entry: &'a Entry<'a>) -> Self {
        Self {
            who: entry.who(),
            record: Some(Source::Entry(entry)),
        }
    }

    pub(super) fn recorded(who: Identity<'a>, record: Option<Record>) -> Self {
        Self {
            who,
            record: record.map(Source::Record),
        }
    }
}

/// One collective that some members of its group wait in. Nobody is `awaited` if all have issued it.
pub(super) struct Pending<'a> {
    pub at: String,
    pub waiting: Vec<Position<'a>>,
    pub awaited: Vec<Position<'a>>,
}

pub(super) fn cite<'a: 's, 's>(
    step: Step,
    members: impl IntoIterator<Item = &'s Position<'a>>,
) -> Option<Citation<'a>> {
    let members = members.into_iter().collect_vec();
    let source = members
        .iter()
        .filter(|member| member.record.is_some())
        .min_by_key(|member| member.who)?
        .record
        .clone()?;
    Some(Citation {
        step,
        source,
        whos: members.iter().map(|member| member.who).collect(),
    })
}

fn parties<'a, 's>(members: impl IntoIterator<Item = &'s Position<'a>>) -> Parties<'a>
where
    'a: 's,
{
    members.into_iter().map(|member| member.who).collect()
}

/// `stuck` are ranks that are known to wait, though not for whom.
pub(super) fn follow<'a>(
    case: &Case<'a>,
    pendings: &[Pending<'a>],
    stuck: &Parties<'a>,
) -> Option<Candidate<'a>> {
    let waiting = parties(pendings.iter().flat_map(|pending| &pending.waiting));
    let is_free = |member: &&Position<'a>| {
        member
            .who
            .key()
            .is_some_and(|key| !waiting.contains(key) && !stuck.contains(key))
    };
    let free = pendings
        .iter()
        .flat_map(|pending| &pending.awaited)
        .filter(is_free)
        .collect_vec();
    // A record of having stopped outweighs the lack of one, which may only have been lost.
    let recorded = free.iter().any(|member| member.record.is_some());
    let roots = parties(
        free.into_iter()
            .filter(|member| member.record.is_some() == recorded),
    );
    let is_root = |member: &&Position<'a>| roots.contains(member.who);
    let Some(first) = pendings
        .iter()
        .filter(|pending| pending.awaited.iter().any(|member| is_root(&member)))
        .min_by_key(|pending| (pending.awaited.len(), pending.waiting.len()))
    else {
        return deadlock(case, pendings);
    };
    let culprits = pendings
        .iter()
        .flat_map(|pending| &pending.awaited)
        .filter(is_root)
        .map(|member| member.who);
    let mut candidate = Candidate::new(case.rule(Raised::RankNeverEntered))
        .with("collective", &first.at)
        .blaming(culprits);
    candidate
        .evidence
        .extend(cite(Step::Cause, first.awaited.iter().filter(is_root)));
    candidate
        .evidence
        .extend(cite(Step::Versus, &first.waiting));
    candidate.waits = chain(pendings, roots);
    Some(if recorded {
        candidate
    } else {
        candidate.at_most(Confidence::Medium)
    })
}

/// One wait for each collective, from the `roots` outwards. Each goes on from the last for as long as any does.
fn chain<'a, 'p>(pendings: &'p [Pending<'a>], roots: Parties<'a>) -> Vec<Wait> {
    let mut left = pendings
        .iter()
        .unique_by(|pending| {
            (
                &pending.at,
                pending.waiting.iter().filter_map(|it| it.who.key()).min(),
            )
        })
        .collect_vec();
    left.sort_by_key(|pending| {
        (
            pending.awaited.is_empty(),
            pending.awaited.len(),
            pending.waiting.len(),
        )
    });
    let (mut waits, mut explained, mut trail) = (Vec::new(), roots.clone(), vec![roots]);
    while let Some(reached) = trail.last().filter(|_| waits.len() < MAX_CHAIN) {
        // A member that has issued a collective still holds it up while its GPU waits in an earlier one.
        let sides = |pending: &'p Pending<'a>| {
            let is_entered = pending.awaited.is_empty();
            let holders = if is_entered {
                &pending.waiting
            } else {
                &pending.awaited
            };
            let awaited = holders
                .iter()
                .filter(|member| reached.contains(member.who))
                .collect_vec();
            let waiting = pending
                .waiting
                .iter()
                .filter(|member| !is_entered || !explained.contains(member.who));
            Some((waiting.collect_vec(), awaited))
                .filter(|(waiting, awaited)| !waiting.is_empty() && !awaited.is_empty())
        };
        let mut steps = left
            .iter()
            .enumerate()
            .filter_map(|(index, pending)| Some((index, sides(pending)?)));
        let Some((index, (waiting, awaited))) = steps.next() else {
            trail.pop();
            continue;
        };
        let names = |members: &[&Position<'a>]| name(members.iter().map(|member| member.who));
        waits.push(Wait {
            waiting: Some(names(&waiting))
                .filter(|names| !names.is_empty())
                .unwrap_or("the others".into()),
            awaited: names(&awaited),
            at: left.remove(index).at.clone(),
        });
        explained.extend(waiting.iter().map(|member| member.who));
        trail.push(parties(waiting));
    }
    waits
}

/// What is left when the pendings that wait for nobody in another are taken away, again and again.
fn deadlock<'a>(case: &Case<'a>, pendings: &[Pending<'a>]) -> Option<Candidate<'a>> {
    let mut cycle = pendings.iter().collect_vec();
    for _ in 0..MAX_CHAIN {
        let waiting = parties(cycle.iter().flat_map(|pending| &pending.waiting));
        let awaited = parties(cycle.iter().flat_map(|pending| &pending.awaited));
        cycle.retain(|pending| {
            pending.awaited.iter().any(|it| waiting.contains(it.who))
                && pending.waiting.iter().any(|it| awaited.contains(it.who))
        });
    }
    let [first, second, ..] = cycle[..] else {
        return None;
    };
    let mut candidate = Candidate::new(case.rule(Raised::Deadlock))
        .with("groups", format!("{} and {}", first.at, second.at));
    candidate.evidence.extend(
        [first, second]
            .into_iter()
            .filter_map(|pending| cite(Step::Cause, &pending.waiting)),
    );
    let names = |members: &[Position<'a>]| name(members.iter().map(|member| member.who));
    let wait = |pending: &&Pending<'a>| Wait {
        waiting: names(&pending.waiting),
        awaited: names(&pending.awaited),
        at: pending.at.clone(),
    };
    candidate.waits = cycle.iter().take(MAX_CHAIN).map(wait).collect();
    Some(
        candidate.suspecting(
            cycle
                .iter()
                .flat_map(|pending| &pending.awaited)
                .map(|member| member.who),
        ),
    )
}

/// The members that issued something else than most did at one collective. `calls` describes what each issued.
pub(super) fn disagreement<'a>(
    case: &Case<'a>,
    at: &str,
    calls: Vec<(String, Position<'a>)>,
) -> Option<Candidate<'a>> {
    let (total, mut groups) = (calls.len(), BTreeMap::<_, Vec<_>>::new());
    for (call, member) in calls {
        groups.entry(call).or_default().push(member);
    }
    let groups = groups
        .into_iter()
        .sorted_by_key(|(_, members)| usize::MAX - members.len())
        .collect_vec();
    let [(usual, most), (odd, few), ..] = &groups[..] else {
        return None;
    };
    let mut candidate = Candidate::new(case.rule(Raised::RanksDisagree))
        .with("collective", at)
        .with("usual", usual)
        .with("odd", odd);
    candidate.evidence.extend(
        cite(Step::Cause, few)
            .into_iter()
            .chain(cite(Step::Versus, most)),
    );
    let from = |first: usize| {
        groups[first..]
            .iter()
            .flat_map(|(_, members)| members)
            .map(|member| member.who)
    };
    Some(if 2 * most.len() > total {
        candidate.blaming(from(1))
    } else {
        candidate.suspecting(from(0)).at_most(Confidence::Medium)
    })
}

/// Whether all members must pass the same number of elements to an operation.
pub(super) fn has_equal_sizes(operation: &str) -> bool {
    let name = operation.to_ascii_lowercase().replace('_', "");
    ["allreduce", "broadcast", "allgather", "reducescatter"]
        .iter()
        .any(|start| name.starts_with(start))
        && !name.contains("coalesced")
        || name == "reduce"
}
