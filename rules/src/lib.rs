//! From the excerpts of a job's logs to its report: which lines count, what explains what, and who is at fault.
//!
//! The modules stand on floors, and each imports only from those below it.

// What an error line is.
mod errors;
mod known;
mod measures;
mod parties;
// Questions about the job.
mod case;
mod motion;
mod relevance;
mod timeline;
// Analyses, each of which yields candidates.
mod advisories;
mod candidate;
mod closing_errors;
mod collectives;
mod compare;
mod doubts;
mod endings;
mod last_words;
mod network;
mod origins;
mod peers;
mod rendezvous;
mod silence;
mod speed;
// The order in which they are tried.
mod order;
// The report.
mod distributed;
mod next_steps;
mod present;

use std::fmt;

use triage_corpus::{Corpus, Fact};
use triage_job::Job;
use triage_report::{Attempt, Benchmark, Finding, Report, Status, Sweep};
use triage_scan::Excerpt;

pub use crate::measures::{Baseline, Expected};
use crate::{case::Case, measures::Measures};
pub use crate::{distributed::is_distributed, known::Known, network::selects_interface};

/// [`Known::attempt`] is beyond the attempts in the logs.
#[derive(Debug)]
pub struct NoSuchAttempt {
    /// How many there are.
    pub count: usize,
}

impl fmt::Display for NoSuchAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "there is no such attempt: these logs hold {}",
            triage_report::count(self.count, "attempt")
        )
    }
}

impl std::error::Error for NoSuchAttempt {}

/// The report on one job.
pub fn diagnose(
    corpus: &Corpus,
    excerpts: &[Excerpt],
    known: Known,
) -> Result<Report, NoSuchAttempt> {
    diagnose_against(corpus, excerpts, known, &Expected::default())
}

/// The report on one job, with what changed since its good runs and where it is slower than it should be.
pub fn diagnose_against(
    corpus: &Corpus,
    excerpts: &[Excerpt],
    known: Known,
    expected: &Expected,
) -> Result<Report, NoSuchAttempt> {
    let jobs = Job::attempts(corpus, excerpts);
    let benchmarks = measures::benchmarks(&jobs);
    let summary = |(job, number): (_, usize)| {
        let own = Measures {
            benchmarks: benchmarks[number - 1].clone(),
            ..Measures::default()
        };
        present::attempt(
            &Case::measured(job, Known::default(), expected, &own),
            number,
        )
    };
    let mut attempts: Vec<_> = jobs
        .iter()
        .zip(1..)
        .filter(|_| jobs.len() > 1)
        .map(summary)
        .collect();
    let chosen = known
        .attempt
        .unwrap_or_else(|| attempt_to_judge(&jobs, &attempts));
    let job = chosen
        .checked_sub(1)
        .and_then(|index| jobs.get(index))
        .ok_or(NoSuchAttempt { count: jobs.len() })?;
    // Each benchmark is an attempt, and all count unless the user asks for one.
    let runs = known
        .attempt
        .map_or_else(|| benchmarks.concat(), |_| benchmarks[chosen - 1].clone());
    // In a large job, the two take about as long.
    let unmeasured = Measures::default();
    let (measures, case) = rayon::join(
        || Measures::of(&jobs, chosen - 1, runs),
        || Case::measured(job, known, expected, &unmeasured),
    );
    let report = present::report(&Case {
        measures: &measures,
        ..case
    });
    if let Some(attempt) = attempts.get_mut(chosen - 1) {
        let (cause, summary) = report
            .verdict
            .as_ref()
            .map(|it| (it.cause.clone(), it.summary.clone()))
            .unzip();
        *attempt = Attempt {
            number: chosen,
            judged: true,
            status: report.status,
            cause,
            summary,
        };
    }
    Ok(Report { attempts, ..report })
}

/// The last attempt of a good run, to measure others against. `None` if its logs show no job.
pub fn baseline<'a>(corpus: &'a Corpus, excerpts: &'a [Excerpt]) -> Option<Baseline<'a>> {
    let jobs = Job::attempts(corpus, excerpts);
    let (job, measures) = (
        jobs.last()?,
        Measures::of(&jobs, jobs.len() - 1, measures::benchmarks(&jobs).concat()),
    );
    let (status, _) = order::judge(&Case::measured(
        job,
        Known::default(),
        &Expected::default(),
        &measures,
    ));
    let has_failed = matches!(status, Status::Failed | Status::Hung);
    (status != Status::Inconclusive).then(|| Baseline::new(job, measures, has_failed))
}

/// What the benchmarks of several jobs show together: the hosts and pairs at fault, and the sweeps themselves.
pub fn sweeps(corpus: &Corpus, runs: &[&Benchmark]) -> (Vec<Finding>, Vec<Sweep>) {
    // The findings are of no one job.
    let no_job = Job::attempts(corpus, &[]);
    present::sweeps(&Case::new(&no_job[0], Known::default()), runs)
}

/// The last. But a benchmark that passes is a test of its own, and no retry of what failed before it.
fn attempt_to_judge(jobs: &[Job], attempts: &[Attempt]) -> usize {
    let has_failed = |attempt: &Attempt| matches!(attempt.status, Status::Failed | Status::Hung);
    // Of very many runs, those in the middle have lost their headings.
    let is_a_series = |job: &Job| {
        job.with_fact(Fact::BenchmarkLaunched)
            .any(|heading| heading.is_folded)
    };
    let all_are_benchmarks = jobs.last().is_some_and(is_a_series);
    let is_benchmark = |job: &Job| all_are_benchmarks || job.shows(Fact::BenchmarkLaunched);
    let mut latest_first = jobs.iter().zip(attempts).rev();
    let telling = latest_first.find(|(job, attempt)| has_failed(attempt) || !is_benchmark(job));
    telling
        .filter(|(_, attempt)| has_failed(attempt))
        .map_or(jobs.len(), |(_, attempt)| attempt.number)
}
