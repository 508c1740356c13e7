//! The errors that an earlier event of their own process, or of the whole job, accounts for.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use triage_corpus::{Confidence, Fact, Role, Trait};
use triage_job::{Content, Entry, Exception, Fate, Job, ProcessId, Stream};
use triage_parser::{
    clocks::{CLOCK_ERROR, HALF_HOUR},
    python,
};

use crate::errors::{
    CauseTimes, Error, LINES_OF_A_CLEAN_UP, Relevance, is_a_victims, is_final, is_machine_fault,
    lines_of_chain, proves_failure,
};

/// A process that logs more tracebacks than this is catching them and going on.
const CAUGHT_BEFORE_EXIT: usize = 3;

pub(super) fn find(job: &Job, errors: &mut [Error]) {
    errors
        .chunk_by_mut(|(a, _), (b, _)| a.log() == b.log())
        .for_each(find_in_log);
    find_among_handled(errors);
    find_among_helpers(errors);
    find_among_deaths(errors);
    find_among_signalled(errors);
    find_among_caught(job, errors);
}

/// The process that a line is about, unless it may be any of those in its stream.
fn process(entry: &Entry) -> Option<ProcessId> {
    entry.who().key().map(|_| entry.writer.process)
}

fn standing<'e, 'a>(errors: &'e [Error<'a>]) -> impl Iterator<Item = &'a Entry<'a>> + 'e {
    errors
        .iter()
        .filter(|(_, relevance)| *relevance == Relevance::Stands)
        .map(|(entry, _)| *entry)
}

fn mark(errors: &mut [Error], new: Relevance, applies: impl Fn(&Entry) -> bool) {
    for (_, relevance) in errors
        .iter_mut()
        .filter(|(entry, old)| *old == Relevance::Stands && applies(entry))
    {
        *relevance = new;
    }
}

/// What the earlier errors of one log have shown.
#[derive(Default)]
struct SoFar<'a> {
    victims: FxHashSet<ProcessId>,
    failed: FxHashSet<ProcessId>,
    timed_out: FxHashSet<Stream<'a>>,
    troubled: FxHashSet<Stream<'a>>,
    /// Those that ended on an exception which passes on another's.
    exiting: FxHashSet<ProcessId>,
    is_stopped: bool,
    has_exited: bool,
}

fn find_in_log(errors: &mut [Error]) {
    let mut so_far = SoFar::default();
    for (entry, relevance) in errors
        .iter_mut()
        .filter(|(_, relevance)| *relevance == Relevance::Stands)
    {
        if so_far.accounts_for(entry) {
            *relevance = Relevance::Consequence;
        }
        so_far.record(entry);
    }
}

impl<'a> SoFar<'a> {
    fn accounts_for(&self, entry: &Entry<'a>) -> bool {
        let (stream, is_generic) = (entry.stream(), entry.is_generic());
        match (entry.role(), process(entry)) {
            _ if is_machine_fault(entry) => false,
            // Launchers and srun cancel what is left of a job that has failed.
            _ if entry.is(Fact::Stopped) => {
                self.has_exited
                    && entry
                        .rule()
                        .is_some_and(|rule| rule.confidence < Confidence::High)
            }
            _ if self.is_stopped => true,
            // A shell reports a death at once, but a launcher only when it next looks, after the victims' errors.
            _ if entry.ends_a_run() && entry.get("job_control").is_some() => {
                entry.who().rank.is_none() && self.troubled.contains(&stream)
            }
            // Native code may crash while Python exits on an exception.
            _ if entry.is(Fact::Died)
                && entry.writer.supervisor.is_none()
                && self.exiting.contains(&entry.writer.process) =>
            {
                true
            }
            (_, process) if entry.ends_a_run() => {
                process.is_none() && self.timed_out.contains(&stream)
            }
            (Some(Role::Cause), Some(process)) => {
                self.victims.contains(&process) || is_generic && self.failed.contains(&process)
            }
            (Some(Role::Cause), None) => {
                self.timed_out.contains(&stream) || is_generic && self.troubled.contains(&stream)
            }
            _ => false,
        }
    }

    fn record(&mut self, entry: &Entry<'a>) {
        self.is_stopped |= entry.is(Fact::Stopped);
        self.has_exited |= matches!(entry.fact(), Some(Fact::Died | Fact::Exited | Fact::GaveUp));
        if entry.fate == Some(Fate::EndedHelper) {
            return;
        }
        if matches!(entry.fate, Some(Fate::EndedProcess | Fate::EndedRank))
            && entry.role() == Some(Role::Fallout)
            && !entry.ends_a_run()
        {
            self.exiting.insert(entry.writer.process);
        }
        if is_a_victims(entry) {
            self.victims.extend(process(entry));
        }
        if entry.is(Fact::TimedOut) {
            self.timed_out.insert(entry.stream());
        }
        if entry.role() == Some(Role::Symptom) && proves_failure(entry) && !entry.ends_a_run()
            || entry.is(Fact::Died)
        {
            self.failed.extend(process(entry));
            self.troubled.insert(entry.stream());
        }
    }
}

/// A signal that arrives in an `except` block is chained to what was being handled. That block may be the clean-up
/// after a real error, but not if programs catch that class as a matter of course.
fn find_among_handled(errors: &mut [Error]) {
    let handled: FxHashSet<_> = standing(errors)
        .filter(|entry| entry.is(Fact::Stopped))
        .flat_map(lines_of_chain)
        .collect();
    mark(errors, Relevance::Survived, |entry| {
        let is_routine = |it: &Exception| python::is_routinely_caught(it.name);
        entry.is_generic()
            && entry.exception().is_some_and(is_routine)
            && handled.contains(&(entry.file(), entry.line))
    });
}

/// Threads and workers raise when their parent dies, and a job goes on without some of them.
fn find_among_helpers(errors: &mut [Error]) {
    let is_side_effect = |entry: &Entry| {
        let is_known_cause = entry.role() == Some(Role::Cause) && !entry.is_generic();
        entry.fate == Some(Fate::EndedHelper) && !entry.is(Fact::Stopped) && !is_known_cause
    };
    let others =
        || standing(errors).filter(|entry| !is_side_effect(entry) && proves_failure(entry));
    let relevance = match others().next() {
        None => Relevance::Survived,
        Some(_) if others().any(|entry| entry.role() != Some(Role::Fallout)) => {
            Relevance::Consequence
        }
        Some(_) => return,
    };
    mark(errors, relevance, is_side_effect);
}

fn is_caught(entry: &Entry) -> bool {
    entry.fate == Some(Fate::Caught) && entry.is_generic()
}

/// A process that had an error of its own, or that its launcher was stopping, did not start anything by dying.
fn find_among_deaths(errors: &mut [Error]) {
    let is_own_error = |entry: &Entry| {
        proves_failure(entry) && !(entry.ends_a_run() || entry.is(Fact::Kernel) || is_caught(entry))
    };
    let reasons = errors.iter().filter(|(entry, relevance)| {
        relevance.counts() && (entry.is(Fact::Stopping) || is_own_error(entry))
    });
    let excused: FxHashSet<_> = reasons.filter_map(|(entry, _)| process(entry)).collect();
    mark(errors, Relevance::Consequence, |entry| {
        let is_death = matches!(entry.fact(), Some(Fact::Died | Fact::Exited))
            && entry.role() != Some(Role::Fallout);
        is_death && process(entry).is_some_and(|process| excused.contains(&process))
    });
}

/// Where a worker ended on an error and had no signal, its launcher sent the one that the other workers' files show.
fn find_among_signalled(errors: &mut [Error]) {
    let is_workers_signal = |entry: &Entry| {
        entry.is(Fact::Stopped) && entry.has(Trait::Signal) && entry.writer.supervisor.is_none()
    };
    let stopped: FxHashSet<_> = standing(errors)
        .filter(|entry| entry.is(Fact::Stopped))
        .map(Entry::log)
        .collect();
    let failed_by_itself = |entry: &Entry| {
        entry.is(Fact::CallFailed)
            && entry.fate == Some(Fate::EndedProcess)
            && !stopped.contains(&entry.log())
    };
    if standing(errors).any(failed_by_itself) {
        mark(errors, Relevance::Consequence, is_workers_signal);
    }
}

/// An exception that the program caught and logged ended nothing if something else ended that process or the job.
/// But where a worker logs one and only its parent raises, the parent's is the wrapper.
fn find_among_caught(job: &Job, errors: &mut [Error]) {
    let ends = || {
        standing(errors).filter(|entry| {
            entry.has(Trait::Signal) || entry.role() == Some(Role::Cause) && !is_caught(entry)
        })
    };
    let may_be_wrapper = |entry: &Entry| entry.is_generic() && entry.fate != Some(Fate::EndedRank);
    let (has_end, has_sure_end) = (ends().next().is_some(), !ends().all(may_be_wrapper));
    let is_own_end = |entry: &&Entry| is_a_victims(entry) && entry.fate.is_some();
    let ended: FxHashSet<_> = standing(errors)
        .filter(is_own_end)
        .chain(ends())
        .filter_map(process)
        .collect();
    let repeats = standing(errors)
        .filter(|entry| is_caught(entry))
        .filter_map(process)
        .counts();
    let was_only_stopped = ends().all(|entry| entry.is(Fact::Stopped));
    let is_excused = |entry: &Entry| match process(entry) {
        _ if is_last_before_a_crash(job, entry) => false,
        _ if was_only_stopped && has_end && is_last_before_a_stop(job, entry) => false,
        Some(process) => {
            has_sure_end || ended.contains(&process) || repeats[&process] > CAUGHT_BEFORE_EXIT
        }
        None => has_end,
    };
    let raised_again: FxHashSet<_> = ends()
        .filter_map(|entry| Some(entry.exception()?.text))
        .collect();
    let is_raised_again = |entry: &Entry| {
        entry
            .exception()
            .is_some_and(|it| raised_again.contains(it.text))
    };
    mark(errors, Relevance::Consequence, |entry| {
        is_caught(entry) && is_excused(entry) && is_raised_again(entry)
    });
    mark(errors, Relevance::Survived, |entry| {
        is_caught(entry) && is_excused(entry)
    });
}

/// A program that logs an exception and then says nothing more is stopped for that. But the stop itself breaks pipes.
fn is_last_before_a_stop(job: &Job, caught: &Entry) -> bool {
    let (_, after) = job.around(caught);
    let is_of_another_process = |entry: &&Entry| match entry.content {
        Content::Output(body) => python::names_a_dying_process(body),
        _ => false,
    };
    let is_own_error = |it: &Exception| !python::is_loss_of_contact(it.name);
    let next = after.iter().find(|entry| !is_of_another_process(entry));
    caught.exception().is_some_and(is_own_error)
        && next.is_some_and(|entry| entry.is(Fact::Stopped))
        && !job.shows(Fact::Serving)
}

/// Native code may crash as it cleans up after an exception that the program has caught.
fn is_last_before_a_crash(job: &Job, caught: &Entry) -> bool {
    let (_, after) = job.around(caught);
    let mut near = after
        .iter()
        .take_while(|entry| entry.line <= caught.line + LINES_OF_A_CLEAN_UP);
    near.any(|entry| entry.is(Fact::Died) && entry.get("signal").is_some())
}

/// Long after one rank has gone, the others fail in all sorts of ways.
pub(super) fn find_latecomers(errors: &mut [Error]) {
    let times = CauseTimes::new(errors);
    let time = |entry: &Entry| times.of(entry).filter(|_| !entry.is(Fact::Kernel));
    let Some(first) = standing(errors)
        .filter(|entry| is_final(entry))
        .filter_map(time)
        .min()
    else {
        return;
    };
    mark(errors, Relevance::Consequence, |entry| {
        let gap = time(entry).map_or(0, |time| time.seconds_after(first));
        gap > 0
            && (CLOCK_ERROR..HALF_HOUR - CLOCK_ERROR).contains(&(gap % HALF_HOUR))
            && !is_machine_fault(entry)
    });
}
