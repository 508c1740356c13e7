//! When the job last worked, and how long it was silent after that.

use triage_corpus::{Fact, Trait};
use triage_job::{Entry, Job};
use triage_parser::{
    Supervisor, Time,
    clocks::{CLOCK_ERROR, HALF_HOUR},
    progress::Style,
};

use crate::errors::{is_final, looks_bad};

/// Checkpoints and evaluations take minutes, so a silence is a hang only if it is this long,
const SECONDS_OF_A_HANG: i64 = 3600;
/// and this many times the pause between two lines of progress.
const PAUSES_OF_A_HANG: i64 = 10;

pub(crate) struct Timeline<'a> {
    /// The last line that counts the job's steps.
    pub last_step: Option<&'a Entry<'a>>,
    /// The seconds between the last two of those.
    pause: Option<i64>,
    /// The last line with a time that the job wrote before anything went wrong, if no progress without one follows.
    pub last_sign_of_life: Option<&'a Entry<'a>>,
    /// The time of the last line that ended something.
    pub ended: Option<Time>,
    time_limit: Option<Time>,
    started: Option<Time>,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(job: &'a Job<'a>) -> Self {
        let steps: Vec<_> = job
            .work
            .steps()
            .into_iter()
            .map(|index| &job.entries[index])
            .collect();
        let pause = match steps[..] {
            [.., before, last] => last
                .stamp
                .zip(before.stamp)
                .map(|(now, then)| now.seconds_after(then)),
            _ => None,
        };
        let ends = job
            .entries
            .iter()
            .filter(|entry| is_final(entry) && !entry.writer.is_kernel);
        let limits = job
            .with_fact(Fact::Stopped)
            .filter(|stop| stop.has(Trait::TimeLimit));
        let ended = ends.filter_map(|entry| entry.stamp).max();
        // PBS and LSF print no time. A launcher does when their signal comes, and PBS says how long the job ran.
        let time_of = |limit: &Entry| {
            let by_length = || job.started?.plus(limit.number("seconds_used")?.into());
            limit.stamp.or(ended).or_else(by_length)
        };
        Self {
            last_step: steps.last().copied(),
            pause,
            last_sign_of_life: last_sign_of_life(job),
            ended,
            time_limit: limits.filter_map(time_of).min(),
            started: job.started,
        }
    }

    /// From its last sign of life to its end.
    pub(crate) fn silent_seconds(&self) -> Option<i64> {
        let silence = self
            .time_limit
            .or(self.ended)?
            .seconds_after(self.last_sign_of_life?.stamp?);
        (silence > -CLOCK_ERROR).then_some(silence.max(0))
    }

    /// The longest that a working job goes without printing a step.
    fn usual_silence(&self) -> i64 {
        (2 * self.pause.unwrap_or(0)).max(CLOCK_ERROR)
    }

    /// Whether the job was still printing steps when its time ran out.
    pub(crate) fn worked_until_its_limit(&self) -> bool {
        let last = self.last_step.and_then(|step| step.stamp);
        self.time_limit
            .zip(last)
            .is_some_and(|(limit, last)| limit.seconds_after(last).abs() <= self.usual_silence())
    }

    /// The seconds for which a job that had been printing steps was silent before its time limit, if that is a hang.
    pub(crate) fn hang_before_limit(&self) -> Option<i64> {
        let (silence, last) = (
            self.time_limit.and(self.silent_seconds())?,
            self.last_step?.stamp?,
        );
        let worked_for = last.seconds_after(self.started?);
        let is_long =
            silence >= SECONDS_OF_A_HANG.max(PAUSES_OF_A_HANG * self.pause.unwrap_or(worked_for));
        // The scheduler may be whole hours ahead of the job's container, but no limit is shorter than a minute.
        let zone = silence - silence % (2 * HALF_HOUR);
        let may_be_a_zone =
            zone <= 24 * HALF_HOUR && silence - zone <= self.usual_silence() && worked_for >= 60;
        (is_long && !may_be_a_zone).then_some(silence)
    }
}

fn last_sign_of_life<'a>(job: &'a Job<'a>) -> Option<&'a Entry<'a>> {
    let is_the_jobs = |entry: &&Entry| {
        entry.writer.supervisor != Some(Supervisor::Slurmstepd) && !looks_bad(entry)
    };
    let mut last = None::<&Entry>;
    for log in job
        .logs()
        .filter(|log| !log.iter().any(|entry| entry.writer.is_kernel))
    {
        let alive = &log[..log.iter().position(is_final).unwrap_or(log.len())];
        let is_working = |entry: &Entry| {
            entry
                .progress()
                .is_some_and(|progress| progress.style != Style::Chore)
        };
        match alive
            .iter()
            .filter(is_the_jobs)
            .rfind(|entry| entry.stamp.is_some() || is_working(entry))
        {
            Some(entry) if entry.stamp.is_none() => return None,
            entry => {
                last = entry
                    .into_iter()
                    .chain(last)
                    .max_by_key(|entry| entry.stamp)
            }
        }
    }
    last
}
