//! A job under examination, and the questions that every analysis asks of it.

use itertools::Itertools;
use std::sync::LazyLock;

use triage_corpus::{Fact, Raised, Role, Rule, Trait};
use triage_job::{Content, Entry, Finish, Job, Process, Proof};
use triage_parser::{nccl::CommPhase, progress::Style, watchdog::Event};

use crate::{
    errors::{Error, Relevance, proves_failure},
    known::Known,
    measures::{Expected, Measures},
    motion::{self, Watched},
    parties::Parties,
    relevance,
    timeline::Timeline,
};

pub(crate) struct Case<'a> {
    pub job: &'a Job<'a>,
    pub known: Known,
    pub expected: &'a Expected<'a>,
    pub measures: &'a Measures<'a>,
    pub timeline: Timeline<'a>,
    /// The entries that look like a failure, by file and line.
    pub errors: Vec<Error<'a>>,
    /// The lines or the user say that the job ended in an error.
    pub failed: bool,
    /// The job's own work came to its end, whatever happened after that.
    pub finished: bool,
    /// Some collective is known to have passed.
    pub ran: bool,
    /// The seconds for which it hung, with no error, until its time limit.
    pub hang_before_limit: Option<i64>,
    /// What `live` saw, if it looked and the job has not ended since.
    pub watched: Option<Watched>,
}

impl<'a> Case<'a> {
    /// With no regard to its setup or its speed.
    pub(crate) fn new(job: &'a Job<'a>, known: Known) -> Self {
        static NOTHING: LazyLock<(Expected, Measures)> = LazyLock::new(Default::default);
        Self::measured(job, known, &NOTHING.0, &NOTHING.1)
    }

    pub(crate) fn measured(
        job: &'a Job<'a>,
        known: Known,
        expected: &'a Expected<'a>,
        measures: &'a Measures<'a>,
    ) -> Self {
        let known = Known {
            hung: known.hung || !known.exited_well() && ends_in_a_stall(job),
            ..known
        };
        let timeline = Timeline::new(job);
        let mut errors = relevance::assess(job, known, &timeline);
        for (entry, relevance) in &mut errors {
            // A good run may outlive an error that ends this one.
            if !proves_failure(entry) && !entry.is(Fact::Waiting) && expected.is_usual(entry) {
                *relevance = Relevance::Usual;
            }
        }
        let failures = || {
            errors
                .iter()
                .filter(|(entry, relevance)| relevance.counts() && proves_failure(entry))
        };
        let failed = known.exited_badly() || failures().next().is_some();
        let only_ran_out_of_time = failures().all(|(entry, it)| {
            *it == Relevance::Consequence || entry.ends_a_run() && entry.role() != Some(Role::Cause)
        });
        let hang_before_limit = timeline
            .hang_before_limit()
            .filter(|_| only_ran_out_of_time && job.finishes.is_empty());
        let watched = motion::watched(job).filter(|_| !failed && !known.exited_well());
        let known = Known {
            hung: known.hung || hang_before_limit.is_some() || watched == Some(Watched::Stuck),
            ..known
        };
        let mut case = Self {
            job,
            known,
            expected,
            measures,
            timeline,
            errors,
            failed,
            finished: false,
            ran: has_run(job),
            hang_before_limit,
            watched,
        };
        case.finished = case.has_finished();
        case
    }

    /// Words of an end are believed only where nothing went wrong, and proof only if no failure comes before it.
    fn has_finished(&self) -> bool {
        let job = self.job;
        let members = || {
            job.communicators
                .iter()
                .flat_map(|communicator| &communicator.members)
        };
        let closed =
            members().next().is_some() && members().all(|member| member.phase > CommPhase::Ready);
        let proofs = || {
            job.finishes
                .iter()
                .filter(|(_, finish)| finish.proof >= Proof::ProgramSays)
                .filter(|(_, finish)| !self.went_wrong() || self.ends_all_work(finish))
        };
        let comes_first = |error: &Entry| match job.finishes.get(&error.log()) {
            Some(finish) => error.line < job.entries[finish.entry].line,
            None => job.work.breaks_off_at(error),
        };
        let failed_first = self
            .standing()
            .any(|error| proves_failure(error) && comes_first(error));
        let is_shut_down = job.with_fact(Fact::ShuttingDown).any(|stop| {
            job.work
                .after(stop.log(), stop.line)
                .all(|work| work.last.style != Style::Step)
        });
        let ended_quietly =
            closed || is_shut_down || !job.finishes.is_empty() || self.known.exited_well();
        let has_finish = |process: &Process| {
            job.finishes
                .contains_key(&self.entry(process.first_entry).log())
        };
        let all_started = job
            .processes
            .iter()
            .all(|process| !process.stopped_in_init() || has_finish(process));
        all_started
            && (proofs().next().is_some() && !failed_first || ended_quietly && !self.went_wrong())
    }

    /// A `finally` block or an evaluation says how long it took too, and a result may be of one round of many.
    fn ends_all_work(&self, finish: &Finish) -> bool {
        let sign = self.entry(finish.entry);
        // A rank that leaves the loop alone says so too, and the others then fail in a collective.
        let left_alone =
            self.job.work.breaks_off_at(sign) && self.failures().any(|it| it.watchdog().is_some());
        sign.get("elapsed").is_none() && !self.job.work.is_under_way_after(sign) && !left_alone
    }

    /// A rule that an analysis raises.
    pub(crate) fn rule(&self, rule: Raised) -> &'a Rule {
        self.job.corpus.raised(rule)
    }

    /// The errors that nothing takes back or accounts for.
    pub(crate) fn standing(&self) -> impl Iterator<Item = &'a Entry<'a>> {
        self.errors
            .iter()
            .filter(|(_, relevance)| *relevance == Relevance::Stands)
            .map(|(entry, _)| *entry)
    }

    pub(crate) fn standing_with(&self, fact: Fact) -> Vec<&'a Entry<'a>> {
        self.standing().filter(|entry| entry.is(fact)).collect()
    }

    pub(crate) fn standing_that_have(&self, wanted: Trait) -> impl Iterator<Item = &'a Entry<'a>> {
        self.standing().filter(move |entry| entry.has(wanted))
    }

    /// The errors that show that the job failed, whether as causes or as consequences.
    pub(crate) fn failures(&self) -> impl Iterator<Item = &'a Entry<'a>> {
        self.errors
            .iter()
            .filter(|(entry, relevance)| relevance.counts() && proves_failure(entry))
            .map(|(entry, _)| *entry)
    }

    pub(crate) fn entry(&self, index: usize) -> &'a Entry<'a> {
        &self.job.entries[index]
    }

    /// The job is known not to have run to its end.
    pub(crate) fn went_wrong(&self) -> bool {
        self.failed || self.known.hung
    }

    /// Whether some ranks left no line, and no launcher here stopped them either. Their logs may tell another story.
    pub(crate) fn lacks_logs(&self) -> bool {
        let job = self.job;
        let stopped = job
            .with_fact(Fact::Stopping)
            .map(Entry::who)
            .filter(|who| who.rank.is_none() && who.pid.is_some());
        job.size() as usize > job.ranks.len() + stopped.unique().count()
    }

    pub(crate) fn is_growing(&self) -> bool {
        self.job.files.iter().any(|file| file.growing)
    }

    pub(crate) fn any_init_completed(&self) -> bool {
        self.job
            .communicators
            .iter()
            .flat_map(|communicator| &communicator.members)
            .any(|member| member.was_ready)
    }

    /// The processes that showed by an error or an abort of their own that they were alive when the job failed.
    pub(crate) fn witnesses(&self) -> Parties<'a> {
        let is_passive = |entry: &Entry| {
            let was_told = entry
                .watchdog()
                .is_some_and(|line| matches!(line.event, Event::DumpSignal { own: false, .. }));
            was_told
                || matches!(
                    entry.fact(),
                    Some(Fact::Stopping | Fact::Died | Fact::Stopped)
                )
                || entry.role() == Some(Role::Hint)
        };
        let spoke = self
            .failures()
            .filter(|entry| !is_passive(entry))
            .map(Entry::who);
        let aborted = self
            .job
            .processes
            .iter()
            .filter(|process| process.closed == Some(CommPhase::Aborted));
        spoke.chain(aborted.map(|process| process.who)).collect()
    }
}

fn has_run(job: &Job) -> bool {
    job.work.has_begun()
        || job.shows(Fact::Finished)
        || job
            .entries
            .iter()
            .enumerate()
            .any(|(index, entry)| match entry.content {
                Content::Watchdog(ref line) => {
                    matches!(line.event, Event::TimedOut(work) if work.sequence > Some(1))
                }
                // A bar before NCCL's first line showed a download or a data set being prepared.
                Content::Progress(ref progress) => {
                    progress.style == Style::PlainBar && follows_start_up(job, index)
                }
                _ => false,
            })
}

fn follows_start_up(job: &Job, index: usize) -> bool {
    let (before, _) = job.around(&job.entries[index]);
    before
        .iter()
        .any(|entry| !entry.is_output() && entry.progress().is_none())
}

/// `run` said that the job stalled, and either killed it or had the last word in its log.
fn ends_in_a_stall(job: &Job) -> bool {
    job.with_fact(Fact::Stalled).any(|stall| {
        let (_, after) = job.around(stall);
        let goes_on = after.iter().any(|entry| {
            matches!(
                entry.fact(),
                Some(Fact::Progress | Fact::Finished | Fact::SaidFinished | Fact::Stalled)
            )
        });
        let end_of_its_report = after.iter().find(|entry| entry.is(Fact::Reported));
        let is_last = |entry: &Entry| entry.line == job.files[entry.file()].last_other_line;
        !goes_on && (stall.get("killed").is_some() || end_of_its_report.is_some_and(is_last))
    })
}
