//! Who it was that the witnesses lost, when its own log does not say what happened.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use triage_corpus::{Confidence, Fact, Raised, Role};
use triage_job::{Entry, Identity};
use triage_report::Step;

use crate::{
    candidate::{Candidate, by_rule, candidates_of, name, whole_hosts},
    case::Case,
    network,
};

pub(crate) fn complaints<'a>(case: &Case<'a>) -> Vec<&'a Entry<'a>> {
    let refused = case.standing_with(Fact::ConnectFailed);
    let refused = if network::refused_after_init(case, &refused) {
        refused
    } else {
        Vec::new()
    };
    case.standing_with(Fact::PeerLost)
        .into_iter()
        .chain(refused)
        .collect()
}

/// The workers whose parent saw them end, and not how. One that timed out or met any other error has a better reason.
pub(crate) fn silent_deaths<'a>(case: &Case<'a>) -> Vec<Candidate<'a>> {
    let symptoms = || {
        case.standing()
            .filter(|entry| entry.role() == Some(Role::Symptom))
    };
    let says_more = |entry: &Entry| {
        !matches!(
            entry.fact(),
            Some(Fact::Died | Fact::Exited | Fact::PeerLost | Fact::Waiting)
        )
    };
    if symptoms().any(says_more) || !case.standing_with(Fact::CallFailed).is_empty() {
        return Vec::new();
    }
    candidates_of(case, symptoms().filter(|entry| entry.is(Fact::Died)))
}

/// `laggards` stopped calling collectives before the others.
pub(crate) fn lost_peer<'a>(case: &Case<'a>, laggards: &[Identity<'a>]) -> Option<Candidate<'a>> {
    let complaints = complaints(case);
    let (rule, entries) = by_rule(case, complaints.iter().copied())
        .into_iter()
        .min_by_key(|(rule, _)| (std::cmp::Reverse(rule.confidence), rule.id()))?;
    let rule = if rule.fact == Some(Fact::ConnectFailed) {
        case.rule(Raised::PeerStoppedListening)
    } else {
        rule
    };
    let candidate = Candidate::from_entries(case, rule, &entries);
    if !candidate.culprits.is_empty() {
        return Some(candidate);
    }
    let targets = targets(case, &complaints);
    let complainers: FxHashSet<&str> = complaints
        .iter()
        .filter_map(|entry| entry.who().host)
        .collect();
    let quiet_targets = targets
        .iter()
        .copied()
        .filter(|host| !complainers.contains(host))
        .sorted()
        .collect_vec();
    let candidate = candidate.with(
        "target",
        name(targets.iter().map(|host| Identity::host(host))),
    );

    // A peer that logged a failure of its own did not just vanish.
    let own_failures = case
        .standing()
        .filter(|entry| entry.is(Fact::CallFailed) && entry.get("error").is_some());
    let failed_hosts = own_failures
        .filter_map(|entry| entry.who().host)
        .filter(|host| !complainers.contains(host));
    if let Ok(host) = failed_hosts.unique().exactly_one() {
        let candidate = Candidate {
            rule: case.rule(Raised::UnexplainedFailure),
            ..candidate
        }
        .with("outcome", format!("failed first on {host}"));
        return Some(
            candidate
                .at_most(Confidence::Low)
                .suspecting([Identity::host(host)]),
        );
    }
    let on_target =
        |who: &Identity| targets.is_empty() || who.host.is_some_and(|host| targets.contains(host));
    let gone = vanished(case, laggards)
        .into_iter()
        .map(|whos| whos.into_iter().filter(on_target).collect_vec())
        .find(|whos| !whos.is_empty());
    let candidate = match (gone, &quiet_targets[..]) {
        (Some(gone), _) if gone.iter().map(|who| who.host).all_equal() => candidate
            .with("target", name(gone.iter().copied()))
            .blaming(gone),
        (_, [host]) => candidate.blaming([Identity::host(host)]),
        // The last words of the process that had exited say more.
        (_, [])
            if complaints
                .iter()
                .copied()
                .all(case.job.comes_after(Fact::Exited)) =>
        {
            return None;
        }
        (_, hosts) => candidate.suspecting(hosts.iter().map(|host| Identity::host(host))),
    };
    Some(candidate)
}

/// The launchers whose workers ended well, if ranks elsewhere then lost a peer and name no other.
pub(crate) fn finished_early<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let mut done = case.job.with_fact(Fact::WorkersDone).peekable();
    done.peek()?;
    let mut complaints = complaints(case);
    let targets = targets(case, &complaints);
    let is_target = |entry: &&Entry| {
        targets.is_empty() || entry.who().host.is_some_and(|host| targets.contains(host))
    };
    let done = done.filter(is_target).collect_vec();
    complaints.retain(|entry| entry.who().rank.is_some());
    // The wait at the exit barrier also ends when rank 0's host dies, which the others then lose.
    let first_is_a_witness = complaints.iter().any(|it| it.who().rank == Some(0));
    (!done.is_empty() && first_is_a_witness).then(|| {
        let hosts = done.iter().filter_map(|entry| entry.who().host);
        Candidate::new(case.rule(Raised::PeerFinishedEarly))
            .with("loggers", name(complaints.iter().map(|entry| entry.who())))
            .citing(Step::Cause, &done)
            .citing(Step::Then, &complaints)
            .blaming(whole_hosts(case, hosts))
    })
}

/// The other hosts that `complaints` name.
fn targets<'a>(case: &Case<'a>, complaints: &[&'a Entry<'a>]) -> FxHashSet<&'a str> {
    let peer = |entry: &&'a Entry<'a>| {
        case.job
            .host_at(entry.get("peer").or(entry.get("address"))?)
            .filter(|host| Some(*host) != entry.who().host)
    };
    complaints.iter().filter_map(peer).collect()
}

/// Sets of ranks that stopped before the others, the surest first.
fn vanished<'a>(case: &Case<'a>, laggards: &[Identity<'a>]) -> [Vec<Identity<'a>>; 3] {
    let (job, witnesses) = (case.job, case.witnesses());
    let is_quiet = |who: &Identity<'a>| who.key().is_some_and(|key| !witnesses.contains(key));
    let stopped_calling = laggards.iter().copied().filter(is_quiet).collect();
    let completed = job.communicators.iter().filter(|communicator| {
        2 * communicator
            .members
            .iter()
            .filter(|member| member.was_ready)
            .count()
            > communicator.members.len()
    });
    let stopped_in_init = completed
        .flat_map(|communicator| &communicator.members)
        .filter(|member| !member.was_ready);
    let stopped: FxHashSet<_> = job
        .with_fact(Fact::Stopping)
        .filter_map(|entry| entry.who().key())
        .collect();
    let quiet = job
        .ranks
        .values()
        .copied()
        .filter(|who| is_quiet(who) && !stopped.contains(&Identity::rank(who.rank.unwrap_or(0))))
        .collect_vec();
    let only_one_quiet = if quiet.len() == 1 && job.stated_size == Some(job.ranks.len() as u32) {
        quiet
    } else {
        Vec::new()
    };
    [
        stopped_calling,
        stopped_in_init
            .map(|member| member.who())
            .filter(is_quiet)
            .collect(),
        only_one_quiet,
    ]
}
