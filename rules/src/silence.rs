//! Hangs in start-up, which leave no error: what the place where the logs stop can tell.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_corpus::{Confidence, Fact, Raised, Trait};
use triage_job::{Entry, Identity};
use triage_parser::{
    nccl::{CommPhase, Event, Transport, Version},
    remarks::ChannelEnd,
};
use triage_report::Step;

use crate::{
    candidate::{Candidate, candidates_of},
    case::Case,
    compare::{self, HostGroups},
    network,
};

/// From this version a rank prints `Init START` before it waits for the others.
const START_BEFORE_BOOTSTRAP: Version = Version(2, 23, 4);

/// So many lines may stand between a benchmark's list of devices and its first row.
const LINES_OF_A_HEADING: u64 = 4;

/// Where the job stopped, if its logs stop in the middle of starting up.
#[derive(Clone, Copy, PartialEq)]
enum Stall {
    Init,
    Connect,
    FirstCollective,
}

pub(crate) fn candidates<'a>(case: &Case<'a>) -> Vec<Candidate<'a>> {
    let Some((stall, last)) = stall(case) else {
        return Vec::from_iter(benchmark_without_results(case));
    };
    let unexplained = |doing| {
        Candidate::new(case.rule(Raised::StuckInInit))
            .with("doing", doing)
            .citing(Step::Cause, &last)
    };
    // With no sign of failure, these may be the logs of a job that is still starting.
    let doubtful = if case.went_wrong() {
        Confidence::High
    } else {
        Confidence::Low
    };
    let interface = || {
        let interface = network::unreachable_interface(case, &[]).filter(|_| !case.ran)?;
        Some(if case.job.spans_hosts() {
            interface
        } else {
            interface.at_most(doubtful)
        })
    };
    let candidates = match stall {
        Stall::Init => vec![
            interface(),
            stranger(case),
            never_started(case),
            short_of_processes(case).map(|it| it.at_most(doubtful)),
            stuck_p2p(case),
            Some(unexplained("creating a communicator")),
        ],
        Stall::Connect => {
            let explained = [
                compare::differing_settings(case),
                stranger(case),
                never_connected(case).map(|it| it.at_most(doubtful)),
                interface(),
                uneven_ports(case),
                stuck_p2p(case),
            ];
            explained
                .into_iter()
                .chain([Some(unexplained("connecting the ranks"))])
                .collect()
        }
        Stall::FirstCollective => {
            vec![
                compare::differing_settings(case),
                interface().filter(|_| case.went_wrong()),
                uneven_ports(case),
                stuck_p2p(case),
            ]
        }
    };
    let explained = candidates
        .into_iter()
        .chain([benchmark_without_results(case)])
        .flatten();
    compare::fatal_differences(case)
        .into_iter()
        .chain(explained)
        .collect()
}

/// nccl-tests prints its first row within seconds of its heading.
fn benchmark_without_results<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let job = case.job;
    let launch = job.with_fact(Fact::BenchmarkLaunched).next_back()?;
    let last = job
        .with_fact(Fact::BenchmarkStarted)
        .next_back()
        .or(job.with_fact(Fact::Joined).next_back())
        .unwrap_or(launch);
    let has_results = case.ran
        || case.finished
        || job.files[last.file()].last_other_line > last.line + LINES_OF_A_HEADING;
    (!has_results && !case.is_growing()).then(|| {
        Candidate::new(case.rule(Raised::BenchmarkNeverEnded)).citing(Step::Cause, &[last])
    })
}

/// The stall, with the last lines of the processes that show it.
fn stall<'a>(case: &Case<'a>) -> Option<(Stall, Vec<&'a Entry<'a>>)> {
    let job = case.job;
    let closing =
        |event: Event| matches!(event, Event::Comm(comm) if comm.phase > CommPhase::Ready);
    if !case.went_wrong()
        && (case.finished || case.is_growing() || job.events().any(|(_, event)| closing(event)))
    {
        return None;
    }
    let steps = job.events().filter(|(_, event)| {
        !matches!(
            event,
            Event::Setting { .. } | Event::Trace(_) | Event::Version(_)
        ) && !closing(*event)
    });
    let process = |entry: &Entry<'a>| (entry.who().host, entry.who().pid);
    let mut seen = FxHashSet::default();
    let latest_first = steps.rev().map(|(entry, _)| entry);
    let mut last = latest_first
        .dedup_by(|a, b| Arc::ptr_eq(&a.writer, &b.writer))
        .filter(|entry| seen.insert(process(entry)))
        .collect_vec();
    last.reverse();
    let last_lines = last
        .chunk_by(|a, b| a.file() == b.file())
        .flat_map(<[_]>::last);
    let heading = job.with_fact(Fact::BenchmarkStarted).next().is_some() && !case.ran;
    // The program's own output after NCCL's last line shows that it went on.
    let went_on = last_lines
        .clone()
        .any(|entry| job.files[entry.file()].last_other_line > entry.line + 1);
    if last.is_empty() || went_on && !heading && (!case.went_wrong() || case.ran) {
        return None;
    }
    let calls = !job.calls.is_empty();
    let started = job
        .communicators
        .iter()
        .flat_map(|communicator| &communicator.members)
        .any(|member| !member.was_ready);
    let bootstrapping = job
        .hosts
        .values()
        .any(|host| host.bootstrap.is_some() || !host.transports.is_empty());
    if started || !case.any_init_completed() && !calls && !case.ran && bootstrapping {
        return Some((Stall::Init, last));
    }
    // Sends and receives use connection 1, and never print that they are connected.
    let connecting = |entry: &&Entry| {
        matches!(entry.event(), Some(Event::Channel(_)))
            && !ChannelEnd::parse(entry.text).is_some_and(|end| end.is_point_to_point)
    };
    let connecting = last.iter().copied().filter(connecting).collect_vec();
    if !connecting.is_empty()
        && job
            .version()
            .is_some_and(|version| version >= Version(2, 22, 3))
    {
        return Some((Stall::Connect, connecting));
    }
    (!case.ran && case.any_init_completed()).then_some((Stall::FirstCollective, last))
}

/// NCCL drops a stranger's connection and goes on, but some versions then never accept the rank's own.
fn stranger<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    candidates_of(case, case.standing_that_have(Trait::StrayConnection))
        .into_iter()
        .next()
}

fn never_started<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let job = case.job;
    job.version()
        .filter(|version| *version >= START_BEFORE_BOOTSTRAP)?;
    let communicator = job.communicators.iter().find(|communicator| {
        communicator.members.len() < communicator.size as usize
            && communicator.members.iter().all(|member| !member.was_ready)
    })?;
    let entries = communicator
        .members
        .iter()
        .map(|member| case.entry(member.entry))
        .collect_vec();
    // The end of bootstrap proves that everyone came, whoever's log is missing here.
    let last_start: FxHashMap<_, _> = entries
        .iter()
        .map(|entry| (entry.who().key(), entry.line))
        .collect();
    if job.events().any(|(entry, event)| {
        event == Event::BootstrapDone
            && last_start
                .get(&entry.who().key())
                .is_some_and(|line| *line < entry.line)
    }) {
        return None;
    }
    let came: FxHashSet<u32> = communicator
        .members
        .iter()
        .map(|member| member.rank)
        .collect();
    let is_world = communicator
        .members
        .iter()
        .all(|member| member.who().rank == Some(member.rank));
    let missing = (0..communicator.size)
        .filter(|rank| is_world && !came.contains(rank))
        .map(|rank| job.who(rank));
    let candidate = Candidate::new(case.rule(Raised::RanksNeverArrived))
        .with("arrived", came.len())
        .with("expected", communicator.size)
        .citing(Step::Versus, &entries);
    let is_one_log = entries.iter().map(|entry| entry.log()).all_equal() && job.spans_hosts();
    let lacks_whole_hosts = is_one_log && missing.clone().all(|who| who.host.is_none());
    // When most are missing, it is more likely their logs that are. And a copy taken during start-up looks the same.
    Some(match 2 * came.len() >= communicator.size as usize {
        true if case.went_wrong() => candidate.blaming(missing),
        true if lacks_whole_hosts => candidate.blaming(missing).at_most(Confidence::Low),
        true => candidate.blaming(missing).only_suspecting(),
        false => candidate.at_most(Confidence::Low),
    })
}

fn short_of_processes<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let groups = HostGroups::of(case, |host| {
        Some((host.pids.len().to_string(), Some(host.bootstrap?.1)))
    })?;
    let ((short, count), (full, usual)) = groups.extremes()?;
    let candidate = Candidate::new(case.rule(Raised::HostShortOfProcesses))
        .with("count", count)
        .with("usual", usual);
    let candidate = candidate
        .citing(Step::Cause, &groups.entries(case, short))
        .citing(Step::Versus, &groups.entries(case, full));
    // Init waits for a missing rank. If it returned an error, what is missing is more likely a process's log.
    let only_waited = case.standing_with(Fact::CallFailed).is_empty();
    (only_waited && case.job.communicators.is_empty())
        .then(|| candidate.blaming(groups.hosts(short).map(Identity::host)))
}

/// With lazy connection a rank lists its channels at its first collective, so one that lists none has not called it.
fn never_connected<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let job = case.job;
    let channels = job
        .events()
        .filter(|(_, event)| matches!(event, Event::Channel(_)))
        .map(|(entry, _)| entry)
        .collect_vec();
    let connecting: FxHashSet<_> = channels
        .iter()
        .filter_map(|entry| entry.who().key())
        .collect();
    let world = job
        .communicators
        .iter()
        .max_by_key(|communicator| communicator.size)?;
    let idle = world
        .members
        .iter()
        .filter(|member| {
            member
                .who()
                .key()
                .is_some_and(|key| !connecting.contains(&key))
        })
        .collect_vec();
    let candidate = Candidate::new(case.rule(Raised::RankNeverEntered))
        .with("collective", "the first collective")
        .at_most(Confidence::Medium);
    let candidate = candidate
        .citing(
            Step::Cause,
            &idle
                .iter()
                .map(|member| case.entry(member.entry))
                .collect_vec(),
        )
        .citing(Step::Versus, &channels);
    (!idle.is_empty() && idle.len() <= connecting.len())
        .then(|| candidate.blaming(idle.iter().map(|member| member.who())))
}

/// A host that could not open one of its ports, while its peers use theirs.
fn uneven_ports<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    compare::port_counts(case)?;
    let entries = network::unopened_hcas(case);
    Some(Candidate::from_entries(
        case,
        entries.first()?.rule()?,
        &entries,
    ))
}

fn stuck_p2p<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let job = case.job;
    let channels = job
        .hosts
        .values()
        .filter_map(|host| host.transports.get(&Transport::PeerToPeer))
        .map(|entry| case.entry(*entry))
        .collect_vec();
    // A file that holds only NCCL's lines ends like this in a healthy job too.
    let is_console = channels
        .iter()
        .any(|entry| job.files[entry.file()].last_other_line > 0);
    let shows_a_stop = is_console || case.went_wrong() || !case.any_init_completed();
    let is_plausible = !channels.is_empty()
        && !job.spans_hosts()
        && !case.ran
        && job.calls.iter().all(|(_, track)| track.count <= 4);
    (shows_a_stop && is_plausible).then(|| {
        Candidate::new(case.rule(Raised::FirstTransferNeverEnds)).citing(Step::Cause, &channels)
    })
}
