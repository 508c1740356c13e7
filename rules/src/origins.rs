//! Who failed first: errors that started where they were logged.

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_corpus::{Blame, Confidence, Fact, Raised, Role, Rule, Trait};
use triage_job::{Content, Entry, Fate, Identity, Platform};
use triage_parser::{
    Supervisor,
    nccl::{Event, Transport, pci_device},
    signal_name,
};
use triage_report::Step;

use crate::{
    candidate::{Candidate, Citation, by_rule, whole_hosts},
    case::Case,
    collectives, doubts,
    errors::{CauseTimes, broke_a_transfer, is_machine_fault, lines_of_chain},
    network,
};

/// The earlier kind explains the later: a fault makes programs raise, and a process that raised may then crash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    MachineFault,
    KnownError,
    Exception,
    Death,
    /// A command of a batch script that never ran, beside a program that ran and failed.
    OtherCommand,
    /// A machine's event that nothing ties to this job's failure but its being among the logs.
    Circumstantial,
}

fn origin(case: &Case, entry: &Entry) -> Origin {
    let untied = || {
        entry.time().is_none()
            && entry.who().rank.is_none()
            && case.standing().any(|other| !other.is(Fact::Kernel))
    };
    match entry.fact() {
        Some(Fact::Kernel) if untied() => Origin::Circumstantial,
        _ if entry.has(Trait::LinkEvent) && !broke_a_transfer(&case.errors) => {
            Origin::Circumstantial
        }
        _ if is_machine_fault(entry) => Origin::MachineFault,
        Some(Fact::Died) => Origin::Death,
        _ if entry.has(Trait::StartUp) && is_of_another_command(case, entry) => {
            Origin::OtherCommand
        }
        _ if entry.is_generic() => Origin::Exception,
        _ => Origin::KnownError,
    }
}

/// What was refused never ran. So an earlier exception, or one that ended a rank, is another program's.
fn is_of_another_command(case: &Case, refusal: &Entry) -> bool {
    let has_lost_a_rank = || {
        let mut exits = case.job.with_fact(Fact::Exited);
        exits.any(|exit| {
            matches!(
                exit.writer.supervisor,
                Some(Supervisor::Torchrun | Supervisor::DeepSpeed)
            )
        })
    };
    let mut raised = case.standing().filter(|other| {
        other.role() == Some(Role::Cause)
            && !other.has(Trait::StartUp)
            && other.exception().is_some()
    });
    let is_a_programs = |other: &Entry| match other.fate {
        Some(Fate::EndedRank) => true,
        Some(Fate::EndedProcess) => {
            other.log() == refusal.log() && other.line < refusal.line || has_lost_a_rank()
        }
        _ => false,
    };
    refusal.fate.is_none() && raised.any(is_a_programs)
}

/// One candidate for each cause, the one that explains the others first.
pub(crate) fn candidates<'a>(case: &Case<'a>) -> Vec<Candidate<'a>> {
    let groups = by_rule(
        case,
        case.standing()
            .filter(|entry| entry.role() == Some(Role::Cause)),
    );
    let times = CauseTimes::new(&case.errors);
    let order = |(rule, entries): &(&'a Rule, Vec<&'a Entry<'a>>)| {
        let peers = groups.iter().filter(|(other, others)| {
            other.confidence == rule.confidence
                && origin(case, others[0]) == origin(case, entries[0])
        });
        let preceded = peers
            .filter(|(_, others)| {
                others[0].log() == entries[0].log() && others[0].line < entries[0].line
            })
            .count();
        let time = entries.iter().filter_map(|entry| times.of(entry)).min();
        (
            origin(case, entries[0]),
            Reverse(rule.confidence),
            preceded,
            time.is_none(),
            time,
            rule.id(),
        )
    };
    let ordered = groups
        .iter()
        .sorted_by_cached_key(|group| order(group))
        .collect_vec();
    let firsts = ordered.iter().unique_by(|(rule, _)| rule.cause());
    let candidate = |(rule, entries): &&(&'a Rule, Vec<&'a Entry<'a>>)| {
        let same_cause = ordered
            .iter()
            .filter(|(other, _)| other.shares_cause_with(rule));
        let mut candidate = same_cause
            .map(|(rule, entries)| candidate(case, rule, entries))
            .reduce(merge)
            .expect("its own rule has this cause");
        candidate.reason = match origin(case, entries[0]) {
            Origin::MachineFault => {
                "the host or the scheduler reported this fault, which no error in a job can cause"
            }
            Origin::KnownError | Origin::Exception | Origin::OtherCommand => {
                "the error started in the process that logged it, which had not timed out or lost a peer before"
            }
            Origin::Death => {
                "the process died without logging an error, and its launcher had not signalled it"
            }
            Origin::Circumstantial => {
                "the host logged this fault, though nothing ties it to this job's failure"
            }
        };
        match origin(case, entries[0]) {
            Origin::Circumstantial => candidate.at_most(Confidence::Medium),
            _ => doubts::weigh(case, candidate),
        }
    };
    firsts.map(candidate).collect()
}

fn candidate<'a>(case: &Case<'a>, rule: &'a Rule, entries: &[&'a Entry<'a>]) -> Candidate<'a> {
    let candidate = match rule.fact {
        Some(Fact::Disagreement) => collectives::fingerprints(case, rule, entries),
        Some(Fact::NetworkMissing) => network::missing(case, rule, entries),
        Some(Fact::FabricError) => network::foreign_hca(case, entries)
            .unwrap_or_else(|| Candidate::from_entries(case, rule, entries)),
        Some(Fact::Died) if is_shm_bus_error(case, entries) => {
            Candidate::from_entries(case, case.rule(Raised::BusErrorInShm), entries)
        }
        _ if entries[0].is_generic() => {
            // A logged traceback alone does not show that the exception ended its process.
            let fatal = entries.iter().any(|entry| entry.fate != Some(Fate::Caught));
            let ended = entries
                .iter()
                .any(|entry| entry.fate == Some(Fate::EndedRank))
                // A stop from outside shows only that the job was still there.
|| case.errors.iter().any(|(entry, _)| entry.ends_a_run() && !entry.is(Fact::Stopped));
            let (first, others) = first_exceptions(case, entries);
            let candidate = Candidate::from_entries(case, rule, &first).suspecting(
                others
                    .iter()
                    .filter(|entry| entry.who().rank.is_some())
                    .map(|entry| entry.who()),
            );
            let is_sure = fatal && ended && candidate.suspects.is_empty() && !case.lacks_logs();
            candidate.at_most(if is_sure {
                Confidence::High
            } else {
                Confidence::Medium
            })
        }
        _ => Candidate::from_entries(case, rule, entries),
    };
    let named = match rule.blame {
        Blame::Host if rule.fact == Some(Fact::Kernel) && rule.has(Trait::Hardware) => {
            users_of_gpus(case, entries)
        }
        Blame::Rank if candidate.culprits.iter().all(|who| who.rank.is_none()) => {
            unmask(case, entries)
        }
        Blame::Host if candidate.culprits.is_empty() => whole_hosts(
            case,
            unmask(case, entries).iter().filter_map(|who| who.host),
        ),
        _ => Vec::new(),
    };
    if named.is_empty() {
        candidate
    } else {
        candidate.blaming(named)
    }
}

/// The ranks on the GPUs that a kernel's lines name, if NCCL's log shows one for each line.
fn users_of_gpus<'a>(case: &Case<'a>, entries: &[&'a Entry<'a>]) -> Vec<Identity<'a>> {
    let job = case.job;
    // A node's kernel speaks for all its pods.
    let machine = |who: Identity<'a>| who.host.map(|host| job.node_of(host).unwrap_or(host));
    let users = job.events().filter_map(|(entry, event)| match event {
        Event::Comm(comm) => Some((
            (machine(entry.who())?, comm.bus?),
            job.who(entry.who().rank?),
        )),
        _ => None,
    });
    let users: FxHashMap<_, _> = users.collect();
    let user = |entry: &&Entry<'a>| {
        users
            .get(&(machine(entry.who())?, pci_device(entry.get("bus")?)?))
            .copied()
    };
    entries
        .iter()
        .map(user)
        .collect::<Option<_>>()
        .unwrap_or_default()
}

/// The exceptions of the class that came first, and the others. Of a process's chained exceptions the last counts.
fn first_exceptions<'a>(
    case: &Case<'a>,
    entries: &[&'a Entry<'a>],
) -> (Vec<&'a Entry<'a>>, Vec<&'a Entry<'a>>) {
    let lasts = entries
        .iter()
        .rev()
        .copied()
        .filter(|entry| entry.who().key().is_some())
        .unique_by(|entry| entry.who().key());
    let named = lasts.collect_vec();
    // Without a label, the lines of a chain are told by the traceback that holds them.
    let chained: FxHashSet<_> = entries
        .iter()
        .flat_map(|entry| lines_of_chain(entry).filter(|(_, line)| *line < entry.line))
        .collect();
    let unchained = entries
        .iter()
        .copied()
        .filter(|entry| !chained.contains(&(entry.file(), entry.line)));
    let candidates = if named.is_empty() {
        unchained.collect()
    } else {
        named
    };
    let times = CauseTimes::new(&case.errors);
    let class = |entry: &Entry<'a>| entry.exception().map(|exception| exception.name);
    let earliest = candidates.iter().min_by_key(|entry| {
        let time = times.of(entry);
        (time.is_none(), time, entry.file(), entry.line)
    });
    let first = earliest.and_then(|entry| class(entry));
    candidates
        .into_iter()
        .partition(|entry| class(entry) == first)
}

/// A second rule for the same cause may know better who it was.
fn merge<'a>(mut first: Candidate<'a>, second: Candidate<'a>) -> Candidate<'a> {
    if first.evidence.len() < 2 {
        first.evidence.extend(
            second
                .evidence
                .into_iter()
                .take(1)
                .map(|evidence| Citation {
                    step: Step::Cause,
                    ..evidence
                }),
        );
    }
    // Its fixes may use what an equally sure rule knows. A milder one's values would soften them.
    if second.confidence == first.confidence {
        for (name, value) in second.values {
            first.values.entry(name).or_insert(value);
        }
    }
    first.entries.extend(second.entries);
    let has_ranks = first.culprits.iter().any(|who| who.rank.is_some());
    let culprits = first.culprits.iter().copied().chain(
        second
            .culprits
            .into_iter()
            .filter(|_| !has_ranks || second.confidence == first.confidence),
    );
    let culprits = culprits.collect_vec();
    first.blaming(culprits)
}

fn is_shm_bus_error(case: &Case, entries: &[&Entry]) -> bool {
    let unreserved = case
        .job
        .version()
        .is_none_or(|version| (12..=18).contains(&version.1));
    let in_container = matches!(
        case.job.platform,
        Some(Platform::Docker | Platform::Kubernetes)
    );
    let uses_shm = |entry: &Entry| {
        case.job
            .hosts
            .get(&entry.who().host)
            .is_some_and(|host| host.transports.get(&Transport::SharedMemory).is_some())
    };
    unreserved
        && entries.iter().any(|entry| {
            entry.get("signal").and_then(signal_name) == Some("SIGBUS")
                && (in_container || uses_shm(entry))
        })
}

/// The ranks behind errors that carry no rank: those that a launcher saw exit and that were no victims, or else the one
/// that did not time out.
fn unmask<'a>(case: &Case<'a>, entries: &[&'a Entry<'a>]) -> Vec<Identity<'a>> {
    let exceptions = || entries.iter().filter_map(|entry| entry.exception());
    let is_a_launchers = exceptions()
        .filter_map(|exception| exception.innermost_frame)
        .any(|frame| frame.is_in_torchrun());
    if exceptions().next().is_none() || is_a_launchers {
        return Vec::new();
    }
    let streams: FxHashSet<_> = entries.iter().map(|entry| entry.stream()).collect();
    let nearby = || {
        case.errors
            .iter()
            .map(|(entry, _)| *entry)
            .filter(|entry| streams.contains(&entry.stream()))
    };
    let victims =
        || nearby().filter(|entry| entry.role() == Some(Role::Symptom) && !entry.ends_a_run());
    if victims()
        .any(|entry| entry.who().key().is_none() && matches!(entry.content, Content::Exception(_)))
    {
        return Vec::new();
    }
    let victims: FxHashSet<_> = victims().filter_map(|entry| entry.who().key()).collect();
    let exited = nearby().filter(|entry| {
        entry.is(Fact::Exited)
            && entry.get("code").is_some()
            && (entry.who().rank.is_some() || entry.who().host.is_some())
    });
    let exited = exited
        .map(|entry| entry.who())
        .filter(|who| who.key().is_none_or(|key| !victims.contains(&key)))
        .collect_vec();
    if !exited.is_empty() || victims.is_empty() {
        return exited;
    }
    let others = (0..case.job.size()).filter(|rank| !victims.contains(&Identity::rank(*rank)));
    others
        .exactly_one()
        .ok()
        .filter(|_| case.job.stated_size.is_some())
        .map(|rank| case.job.who(rank))
        .into_iter()
        .collect()
}
