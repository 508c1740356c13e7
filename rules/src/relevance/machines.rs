//! Whether an event of the machine has anything to do with this job.

use rustc_hash::FxHashSet;
use triage_corpus::{Fact, Role, Rule, Trait};
use triage_job::{Entry, Job};
use triage_parser::{Time, uptime, watchdog::Event};

use crate::errors::{Error, Relevance, broke_a_transfer, proves_failure};

const DAY: i64 = 86_400;
/// How many seconds a fault may precede the job's first error, besides the timeout that the job logged.
const LEAD_TIME: i64 = 900;
/// And how many it may follow it.
const LAG_TIME: i64 = 300;
/// A kernel's log is saved within this many seconds of the failure that it is to explain.
const TIME_TO_COLLECT: u64 = 3 * 86_400;

fn may_be_a_rank(program: &str) -> bool {
    ["python", "pt_", "torch", "ray", "train", "vllm", "sglang"]
        .iter()
        .any(|word| program.to_lowercase().contains(word))
}

/// The cause of a failure that started in one process, and not in its machine.
fn own_cause<'a>(entry: &Entry<'a>) -> Option<&'a str> {
    let is_own = |rule: &&Rule| rule.role == Role::Cause && !rule.has(Trait::MachineFault);
    entry.rule().filter(is_own).map(Rule::cause)
}

/// Tells the hosts where a launcher says how ranks ended, or where each rank lived to log an error or write a dump.
fn heard_to_the_end<'a>(
    job: &Job<'a>,
    errors: &[&'a Entry<'a>],
    every_rank_is_placed: bool,
) -> impl Fn(Option<&str>) -> bool + use<'a> {
    let mut heard: FxHashSet<_> = job.dumps.iter().filter_map(|dump| dump.rank).collect();
    let mut hosts = FxHashSet::default();
    for error in errors {
        heard.extend(error.who().rank);
        hosts.extend(
            error
                .who()
                .host
                .filter(|_| error.is(Fact::Exited) && error.writer.agent.is_some()),
        );
    }
    if every_rank_is_placed {
        let silent = job.ranks.iter().filter(|(rank, _)| !heard.contains(rank));
        let silent: FxHashSet<_> = silent.map(|(_, who)| who.host).collect();
        let whole = job.ranks.values().filter(|who| !silent.contains(&who.host));
        hosts.extend(whole.filter_map(|who| who.host));
    }
    let all_are_heard = job.stated_size == Some(heard.len() as u32);
    move |host| all_are_heard || host.is_some_and(|host| hosts.contains(host))
}

/// Whether it is days before a time of the job on whatever clock stamped it, or its log, which counts the seconds
/// since boot, goes on for days after it.
fn is_long_past(job: &Job, entry: &Entry, of_job: Option<Time>) -> bool {
    if let Some((own, of_job)) = entry.stamp.zip(of_job) {
        let is_old = of_job.seconds_after(own) > DAY;
        // A collector stamps the output of `dmesg` when that is run.
        if is_old || entry.time().is_some() {
            return is_old;
        }
    }
    let last = job.files[entry.file()]
        .lines
        .last()
        .and_then(|line| uptime(&line.text));
    last.zip(uptime(entry.text))
        .is_some_and(|(last, own)| last.saturating_sub(own) > TIME_TO_COLLECT)
}

/// A kernel's log holds the events of earlier jobs too.
pub(super) fn find_unrelated(job: &Job, ended_badly: bool, errors: &mut [Error]) {
    let own = || {
        job.entries.iter().filter(|entry| {
            !entry.is(Fact::Kernel)
                && (entry.shows_a_job() || entry.progress().is_some_and(|it| it.is_own_work()))
        })
    };
    if !job.shows(Fact::Kernel) || own().next().is_none() {
        return;
    }
    let job_errors = || {
        errors
            .iter()
            .filter(|(entry, relevance)| !entry.is(Fact::Kernel) && relevance.counts())
    };
    let failed = ended_badly || job_errors().any(|(entry, _)| proves_failure(entry));
    let timed = job_errors()
        .map(|(entry, _)| *entry)
        .filter(|entry| entry.time().is_some());
    let first_error = timed.min_by_key(|entry| entry.time());
    let timeouts = own().filter_map(|entry| match entry.watchdog()?.event {
        Event::TimedOut(work) => work.timeout_ms,
        _ => None,
    });
    let window = -(timeouts.max().unwrap_or(0).min(1 << 40) as i64 / 1000 + LEAD_TIME)..=LAG_TIME;
    let pids: FxHashSet<u32> = own().filter_map(|entry| entry.who().pid).collect();
    let hosts: FxHashSet<_> = own().map(|entry| entry.who().host).collect();
    let placed = job.ranks.values().filter(|who| who.host.is_some()).count();
    let every_rank_is_placed = job.stated_size.is_some_and(|size| placed == size as usize);
    let logged_causes: FxHashSet<_> = job_errors()
        .filter_map(|(entry, _)| own_cause(entry))
        .collect();
    let shares_pids = job
        .with_fact(Fact::Kernel)
        .any(|entry| entry.who().pid.is_some_and(|pid| pids.contains(&pid)));
    let heard_to_the_end = heard_to_the_end(
        job,
        &job_errors().map(|(entry, _)| *entry).collect::<Vec<_>>(),
        every_rank_is_placed,
    );
    // A crash, or a GPU kernel's fault, stays in its process. CUDA or the launcher reports it in that job's log.
    let is_another_jobs = |entry: &Entry| {
        let would_show = heard_to_the_end(entry.who().host);
        own_cause(entry)
            .is_some_and(|cause| shares_pids || would_show && !logged_causes.contains(cause))
    };
    for (entry, relevance) in errors
        .iter_mut()
        .filter(|(entry, _)| entry.is(Fact::Kernel))
    {
        let elsewhere = every_rank_is_placed
            && entry.who().host.is_some()
            && !hosts.contains(&entry.who().host);
        // In one journal, both are on the journal's clock, whatever zone the job is in.
        let is_in_one_file = first_error.is_some_and(|error| error.file() == entry.file());
        let time_of = |it: &Entry| {
            it.time()
                .and_then(|own| if is_in_one_file { it.stamp } else { Some(own) })
        };
        let failed_at = first_error.and_then(time_of);
        let in_time = match (time_of(entry), failed_at, job.started) {
            (Some(time), Some(failure), _) => Some(window.contains(&time.seconds_after(failure))),
            (Some(time), None, Some(start)) if start.seconds_after(time) > DAY => Some(false),
            _ => is_long_past(job, entry, failed_at.or(job.started)).then_some(false),
        };
        // A container's pids are not the kernel's, so another pid proves nothing where the times agree.
        let related = match entry.who().pid.filter(|_| !pids.is_empty()) {
            Some(pid) if pids.contains(&pid) => {
                in_time != Some(false) && (failed || job.finishes.is_empty())
            }
            _ if entry.who().pid.is_some() && is_another_jobs(entry) => false,
            Some(_) => {
                failed && in_time == Some(true) && entry.get("program").is_none_or(may_be_a_rank)
            }
            None => failed && in_time != Some(false),
        };
        *relevance = if related && !elsewhere {
            Relevance::Stands
        } else {
            Relevance::Unrelated
        };
    }
}

/// NCCL reports the events of every port that it has opened, whether or not the job's data uses it.
pub(super) fn excuse_port_flaps(job: &Job, errors: &mut [Error]) {
    if !errors.iter().any(|(entry, _)| entry.has(Trait::LinkEvent)) {
        return;
    }
    let broke = broke_a_transfer(errors);
    let recovered: FxHashSet<_> = job
        .with_fact(Fact::PortUp)
        .map(|entry| entry.who().host)
        .collect();
    for (entry, relevance) in errors
        .iter_mut()
        .filter(|(entry, _)| entry.has(Trait::LinkEvent))
    {
        let network = job
            .hosts
            .get(&entry.who().host)
            .and_then(|host| host.network());
        if network.is_some_and(|(name, _)| name == "Socket")
            || !broke && recovered.contains(&entry.who().host)
        {
            *relevance = Relevance::Survived;
        }
    }
}
