//! The options that say which files are which job, and which job is meant.

use anyhow::{Context, ensure};
use itertools::Itertools;
use triage_corpus::Corpus;
use triage_input::{Held, Input};
use triage_overview::{GroupBy, Split};
use triage_report::{Report, count};
use triage_rules::{Expected, Known};
use triage_scan::Excerpt;

/// An error names so many of the jobs that there are.
const IDS_SHOWN: usize = 8;

#[derive(Default, PartialEq, clap::Args)]
#[group(id = "jobs")]
pub struct Args {
    /// Where the logs hold several jobs, take this one alone: its id in the overview, or one of its files
    #[arg(long, value_name = "ID")]
    job: Option<String>,

    /// Which files are one job: auto, none (all are), file, folder, or a regular expression whose first group takes
    /// the job's id from a path [default: auto]
    #[arg(long, value_name = "HOW")]
    group_by: Option<GroupBy>,
}

/// What the user's files come to.
pub enum Jobs {
    One(Input),
    Several(Vec<Held>, Split),
}

impl Args {
    /// The report, and the excerpts of the job that it describes.
    pub fn diagnose(
        &self,
        corpus: &Corpus,
        files: Vec<Held>,
        known: Known,
        expected: &Expected,
    ) -> anyhow::Result<(Report, Vec<Excerpt>)> {
        Ok(match self.choose(corpus, files, known)? {
            Jobs::One(Input { excerpts, .. }) => (
                triage_rules::diagnose_against(corpus, &excerpts, known, expected)?,
                excerpts,
            ),
            Jobs::Several(files, split) => {
                triage_overview::overview(corpus, &files, &split, known, expected)
            }
        })
    }

    /// Tells the jobs in `files` apart, and keeps the one that is asked for.
    pub fn choose(&self, corpus: &Corpus, files: Vec<Held>, known: Known) -> anyhow::Result<Jobs> {
        if files.len() == 1 && *self == Self::default() {
            return Ok(Jobs::One(files.into()));
        }
        let split = Split::new(corpus, &files, &self.group_by.clone().unwrap_or_default())
            .context("--group-by puts no file in a job")?;
        let there_are = || {
            let ids = split
                .jobs
                .iter()
                .take(IDS_SHOWN)
                .map(|job| &job.id)
                .join(", ");
            let more = if split.jobs.len() > IDS_SHOWN {
                ", … (-v lists them)"
            } else {
                ""
            };
            format!(
                "these logs hold {}: {ids}{more}",
                count(split.jobs.len(), "job")
            )
        };
        let job = match (&self.job, &split.jobs[..]) {
            (Some(id), _) => split
                .find(&files, id)
                .with_context(|| format!("there is no job {id}; {}", there_are()))?,
            (None, [only]) => only,
            (None, _) => {
                ensure!(
                    known.attempt.is_none(),
                    "--attempt needs --job, since {}",
                    there_are()
                );
                return Ok(Jobs::Several(files, split));
            }
        };
        let is_own = |(index, _): &(usize, Held)| job.files.binary_search(index).is_ok();
        let own = files
            .into_iter()
            .enumerate()
            .filter(is_own)
            .map(|(_, file)| file);
        Ok(Jobs::One(own.collect_vec().into()))
    }
}
