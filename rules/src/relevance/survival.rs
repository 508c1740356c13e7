//! An error stands until its own job goes on. Whatever else is printed after it says nothing.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use triage_corpus::{Confidence, Fact, Role, Trait};
use triage_job::{Entry, Fate, Finish, Job, Proof, Resumption};
use triage_parser::{
    Supervisor, Time,
    clocks::CLOCK_ERROR,
    nccl::{CommPhase, Event},
    progress::Style,
    remarks,
};

use super::waits;
use crate::{
    errors::{Error, Relevance, is_final, looks_bad, proves_failure},
    known::Known,
    timeline::Timeline,
};

/// A traceback of more frames is of a program that had got well under way.
const FRAMES_OF_A_SCRIPT: usize = 2;

/// What follows an entry in its log.
#[derive(Clone, Copy, Default)]
struct Later {
    /// The line of the next error that nothing takes back.
    final_error: Option<u64>,
    /// A launcher or a shell reports that a process failed.
    bad_exit: bool,
    /// The job's first launch is still to come.
    first_launch: bool,
    /// A rank completes an init, or a rendezvous.
    ranks_meet: bool,
    /// mpirun relays a line of a process that it started.
    tasks_speak: bool,
    /// Anything of a job that is getting on.
    life: bool,
    /// Something new is said after the last round of a wait.
    end_of_its_wait: bool,
    /// The next time on the job's own clock.
    stamp: Option<Time>,
}

struct Judge<'j, 'a> {
    job: &'a Job<'a>,
    known: Known,
    timeline: &'j Timeline<'j>,
    ended_badly: bool,
    /// The best proof, in any log, that the work came to its end.
    proof: Option<Proof>,
}

/// The job's errors, each of which stands, was survived or came after the work.
pub(super) fn errors<'a>(
    job: &'a Job<'a>,
    known: Known,
    timeline: &Timeline,
    ended_badly: bool,
) -> Vec<Error<'a>> {
    let proof = job.finishes.values().map(|finish| finish.proof).max();
    let judge = Judge {
        job,
        known,
        timeline,
        ended_badly,
        proof,
    };
    let (mut errors, mut start) = (Vec::new(), 0);
    for log in job.logs() {
        let first_of_log = errors.len();
        let first_launch = log.iter().position(|entry| entry.is(Fact::Launched));
        let shutdown = log
            .iter()
            .find(|entry| entry.is(Fact::ShuttingDown))
            .map(|entry| entry.line);
        let ended_waits = waits::ended(log);
        let mut later = Later::default();
        for (offset, entry) in log.iter().enumerate().rev() {
            later.first_launch = Some(offset) < first_launch;
            if looks_bad(entry) {
                later.end_of_its_wait =
                    entry.rule().is_some_and(|it| ended_waits.contains(it.id()));
                errors.push((
                    entry,
                    judge.relevance(entry, start + offset, later, shutdown),
                ));
            }
            later.pass(entry);
        }
        errors[first_of_log..].reverse();
        start += log.len();
    }
    judge.excuse_quotation(&mut errors);
    if !ended_badly {
        excuse_habits(&mut errors);
    }
    errors
}

/// A log may end at an exception that its program has caught, and got over, in the same place before.
fn excuse_habits(errors: &mut [Error]) {
    let mut survived = FxHashSet::default();
    for (error, relevance) in errors {
        let is_caught = error.fate == Some(Fate::Caught) && error.is_generic();
        let Some(exception) = error.exception().filter(|_| is_caught) else {
            continue;
        };
        let place = exception
            .innermost_frame
            .map(|frame| (frame.file, frame.line));
        let habit = (error.log(), exception.name, place);
        if *relevance == Relevance::Survived || survived.contains(&habit) {
            survived.insert(habit);
            *relevance = Relevance::Survived;
        }
    }
}

impl Later {
    fn pass(&mut self, entry: &Entry) {
        let is_ready =
            matches!(entry.event(), Some(Event::Comm(comm)) if comm.phase == CommPhase::Ready);
        if is_final(entry) {
            self.final_error = Some(entry.line);
        }
        self.bad_exit |= matches!(entry.fact(), Some(Fact::Exited | Fact::GaveUp));
        self.ranks_meet |= is_ready || entry.is(Fact::Joined);
        self.tasks_speak |= entry.writer.labelled_by == Some(Supervisor::Mpirun);
        self.life |= entry.event().is_some()
            || matches!(
                entry.fact(),
                Some(Fact::Progress | Fact::Finished | Fact::SaidFinished | Fact::Joined)
            );
        if entry.writer.supervisor != Some(Supervisor::Slurmstepd) {
            self.stamp = entry.stamp.or(self.stamp);
        }
    }
}

impl Judge<'_, '_> {
    fn relevance(
        &self,
        error: &Entry,
        index: usize,
        later: Later,
        shutdown: Option<u64>,
    ) -> Relevance {
        let is_survived = match error.fate {
            Some(Fate::Ignored) => true,
            _ if error.writer.is_kernel || is_final(error) => false,
            _ if error.is(Fact::Waiting) => {
                later.life || later.end_of_its_wait || self.ended_well_elsewhere(error)
            }
            Some(Fate::EndedProcess) => self.ended_another_program(error, later),
            Some(Fate::Unknown) if later.bad_exit => self.ended_another_program(error, later),
            _ => self.was_got_over(error, index, later),
        };
        if is_survived {
            Relevance::Survived
        } else if self.is_after_work(error, index, later, shutdown) {
            Relevance::AfterWork
        } else {
            Relevance::Stands
        }
    }

    fn finish_beside(&self, error: &Entry) -> Option<Finish> {
        self.job.finishes.get(&error.log()).copied()
    }

    /// How many lines of other output than NCCL's follow it in its file.
    fn lines_after(&self, error: &Entry) -> u64 {
        self.job.files[error.file()]
            .last_other_line
            .saturating_sub(error.line)
    }

    fn ended_well_elsewhere(&self, error: &Entry) -> bool {
        let is_elsewhere =
            self.proof >= Some(Proof::Counted) && self.finish_beside(error).is_none();
        let process = self.job.process(error.writer.process);
        // A failure that nothing shows to be handled needs a sign that its process is of the job that finished.
        let needs_a_tie = proves_failure(error)
            && !error.is_mild
            && matches!(error.fate, None | Some(Fate::Unknown));
        let is_tied = || {
            self.job.finishes_beside(error)
                || process.last_ready.is_some() && !self.job.work.breaks_off_at(error)
        };
        self.known.exited_well()
            || is_elsewhere
                && !self.ended_badly
                && !process.stopped_in_init()
                && (!needs_a_tie || is_tied())
    }

    /// The job's own work in the log of an error, between it and the next end.
    fn work_after(&self, error: &Entry, later: Later) -> impl Iterator<Item = Resumption> {
        let all = self.job.work.between(
            error.log(),
            error.line..later.final_error.unwrap_or(u64::MAX),
        );
        all.filter(|work| !work.is_relayed || error.writer.is_relayed)
    }

    /// Whether steps in another log are known to be later than an error.
    fn worked_later_elsewhere(&self, error: &Entry, later: Later) -> bool {
        let Some(step) = self
            .timeline
            .last_step
            .filter(|step| step.log() != error.log())
        else {
            return false;
        };
        let is_later = step
            .stamp
            .zip(error.stamp.or(later.stamp))
            .is_some_and(|(step, error)| step.seconds_after(error) > CLOCK_ERROR);
        is_later && !later.bad_exit || self.timeline.worked_until_its_limit()
    }

    /// For an error that need not have ended anything.
    fn was_got_over(&self, error: &Entry, index: usize, later: Later) -> bool {
        let (work, is_handled) = (
            &self.job.work,
            matches!(error.fate, Some(Fate::Caught | Fate::EndedHelper)),
        );
        // Init can complete after an error of an older communicator, or of a thread that is only needed later.
        let outlasts_init = error.is(Fact::RetriesExceeded)
            || error
                .rule()
                .is_some_and(|it| it.role == Role::Cause && it.confidence == Confidence::High);
        let is_ready_later = error.who().pid.is_some()
            && self.job.process(error.writer.process).last_ready > Some(index);
        let is_its_work = |resumed: Resumption| match resumed.last.style {
            Style::Reply => error.is_generic() || resumed.lines > 2 && resumed.had_begun,
            _ => {
                resumed.had_begun
                    || is_handled
                    || !work.has_begun_before(error)
                    || resumed.outlasts_a_buffer()
            }
        };
        let needed = if is_handled || !proves_failure(error) {
            Proof::ProgramSays
        } else {
            Proof::Results
        };
        let finished_later = self
            .finish_beside(error)
            .is_some_and(|it| it.entry > index && it.proof >= needed);
        // Standard error does not say when, in the work that standard output shows, a line was written.
        let is_apart_from_work = work.has_begun() && !work.shows_beside(error);
        let has_gone_on =
            !self.ended_badly && self.lines_after(error) >= Resumption::LINES_OF_A_BUFFER;
        let is_noise = error.is_generic()
            && !later.bad_exit
            && (is_handled && is_apart_from_work || has_gone_on);
        let is_another_launchers =
            error.writer.supervisor == Some(Supervisor::Srun) && later.tasks_speak;
        let ranks_met_anyway = later.ranks_meet
            && error.role() == Some(Role::Cause)
            && !outlasts_init
            && !self.ended_badly;
        is_ready_later && (!outlasts_init || has_gone_on && !error.is(Fact::RetriesExceeded))
            || error.has(Trait::StartUp) && (is_another_launchers || ranks_met_anyway)
            || self.work_after(error, later).any(is_its_work)
            || finished_later
                && later.final_error.is_none_or(|line| {
                    self.finish_beside(error)
                        .is_some_and(|it| self.job.entries[it.entry].line < line)
                })
            || self.ended_well_elsewhere(error)
            || self.worked_later_elsewhere(error, later)
            || error.has(Trait::StartUp) && is_apart_from_work && !later.bad_exit
            || is_noise
    }

    /// For an exception that ended its process, which was no rank if the job's work comes after it.
    /// But an exiting process writes what it had held back of its output, so a few steps alone do not show that.
    fn ended_another_program(&self, error: &Entry, later: Later) -> bool {
        let had_worked = self.job.work.has_begun_before(error);
        let is_import = error
            .exception()
            .is_some_and(|exception| exception.is_failed_import());
        let is_script = error
            .exception()
            .is_none_or(|exception| exception.depth <= FRAMES_OF_A_SCRIPT);
        let is_one_liner = error.exception().is_some_and(|it| {
            it.depth == 1 && it.innermost_frame.is_some_and(|frame| frame.is_inline())
        });
        let is_new_work = |work: Resumption| {
            let is_same_job = work.had_begun || !had_worked && work.last.style != Style::Reply;
            let is_logged_later = work
                .stamp
                .is_some_and(|stamp| error.stamp.is_none_or(|raised| stamp > raised))
                && !later.bad_exit;
            let is_first_work =
                !had_worked && (is_import || !later.bad_exit && (is_script || later.ranks_meet));
            // Steps that came out before a buffer could fill show that the output is not held back.
            let is_unbuffered =
                work.had_begun && !later.bad_exit && error.line < Resumption::LINES_OF_A_BUFFER;
            is_same_job
                && (work.outlasts_a_buffer()
                    || is_unbuffered
                    || is_logged_later && work.last.style == Style::Step
                    || is_first_work)
        };
        let has_results = self.finish_beside(error).is_some_and(|it| {
            it.proof >= Proof::Results && self.job.entries[it.entry].line > error.line
        });
        let is_unlabelled = error.who().key().is_none();
        self.known.exited_well()
            || self.work_after(error, later).any(is_new_work)
            || is_unlabelled && !had_worked && (later.first_launch || is_import && later.ranks_meet)
            || has_results
                && !later.bad_exit
                && !self.worked_since_last_exception(error)
                && self.lines_after(error) > FRAMES_OF_A_SCRIPT as u64
            || self.worked_later_elsewhere(error, later)
            || (is_import || is_script) && !had_worked && self.ended_well_elsewhere(error)
            || is_one_liner && !later.bad_exit && !had_worked && self.job.work.has_begun()
    }

    /// Whether the process that an exception ended had printed steps, as far as its log tells it from earlier ones.
    fn worked_since_last_exception(&self, error: &Entry) -> bool {
        let (before, _) = self.job.around(error);
        let first_line = error
            .exception()
            .and_then(|it| it.lines.first())
            .map_or(error.line, |line| line.number);
        let is_sign = |entry: &&Entry| {
            entry.progress().is_some_and(|it| it.is_own_work())
                || entry.exception().is_some() && entry.line < first_line
        };
        before
            .iter()
            .rfind(is_sign)
            .is_some_and(|entry| entry.progress().is_some())
    }

    /// Ranks leave at different times, and those that are left complain of it.
    fn is_after_work(
        &self,
        error: &Entry,
        index: usize,
        later: Later,
        shutdown: Option<u64>,
    ) -> bool {
        let finish = self
            .finish_beside(error)
            .filter(|finish| finish.entry < index)
            .map(|finish| finish.proof);
        // Ray kills an actor's children when the job is over. What ends the job is raised again in the driver.
        let is_only_an_actors =
            error.writer.is_relayed && error.fate.is_some() && !self.ended_badly;
        let is_complaint =
            error.role() != Some(Role::Cause) || error.is_generic() || is_only_an_actors;
        let is_orderly =
            shutdown.is_some_and(|line| line < error.line) || finish == Some(Proof::Exited);
        let ended_a_process =
            matches!(error.fate, Some(Fate::EndedProcess)) && !error.has(Trait::Signal);
        is_complaint
            && !is_final(error)
            && !later.bad_exit
            && (is_orderly || finish >= Some(Proof::Counted) && !ended_a_process)
    }

    /// An error that a working job quotes in its output, and that nothing else bears out, is no failure.
    fn excuse_quotation(&self, errors: &mut [Error]) {
        let failures = errors
            .iter_mut()
            .filter(|(entry, relevance)| relevance.counts() && proves_failure(entry));
        if let Ok((error, relevance)) = failures.exactly_one()
            && self.job.shows(Fact::Progress)
            && error.exception().is_none()
            && remarks::quotes_an_error(error.text)
            && self.lines_after(error) > 0
        {
            *relevance = Relevance::Survived;
        }
    }
}
