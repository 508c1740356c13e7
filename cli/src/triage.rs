//! The main command: from paths to a report.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};
use triage_corpus::Corpus;
use triage_job::Job;
use triage_report::{Action, Report, Status, text};
use triage_rules::Known;
use triage_scan::Excerpt;

use crate::{COULD_NOT_TELL, archive, output};

#[derive(Default, PartialEq, clap::Args)]
#[group(id = "triage")]
pub struct Args {
    /// Logs and dumps, or folders of them. `-` or a pipe is standard input
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: output::Format,

    /// Write the report to this file, unless it is a log. `-` is standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Also show how far each group of ranks got, and why this verdict won
    #[arg(short, long)]
    verbose: bool,

    /// Replace the names of hosts, addresses and users with aliases. Secrets are always masked
    #[arg(long)]
    anonymize: bool,

    /// The status that the job exited with
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    exit_code: Option<i32>,

    /// The job is known to hang
    #[arg(long)]
    hung: bool,

    /// Judge this attempt, counted from 1 [default: the last]
    #[arg(long, value_name = "N")]
    attempt: Option<usize>,

    /// Exit with 0 whenever there is a report
    #[arg(long)]
    exit_zero: bool,

    /// For a failed or hung job, exit with 10 retry, 11 exclude-hosts, 12 fix-config, 13 fix-code or 14 investigate
    #[arg(long, conflicts_with = "exit_zero")]
    exit_by_action: bool,
}

pub fn run(corpus: &Corpus, args: &Args, archive: Option<&Path>) -> anyhow::Result<u8> {
    let piped = [PathBuf::from("-")];
    ensure!(
        !args.paths.is_empty() || !std::io::stdin().is_terminal(),
        "name the job's logs, as in `nccl-triage logs/*.log`, or see --help"
    );
    ensure!(
        !args.anonymize || args.format != output::Format::Exclude,
        "a scheduler cannot exclude an alias: leave out --anonymize for --format exclude"
    );
    let paths = if args.paths.is_empty() { &piped } else { &args.paths[..] };
    output::check_target(args.output.as_deref(), args.format, paths)?;
    let excerpts = read(corpus, paths)?;
    let known = Known { exit_code: args.exit_code, hung: args.hung, attempt: args.attempt };
    let mut report = triage_rules::diagnose(corpus, &excerpts, known)?;
    let mut options = text::Options { verbose: args.verbose, ..text::Options::default() };
    if args.anonymize {
        anonymize(&mut report, corpus, &excerpts);
    } else {
        // These quote people's notes and other jobs, whose names the report does not know.
        options.extra_rows = archive::remarks(archive, &report, &excerpts);
    }
    output::write(&output::render(&report, args.format, &options)?, args.output.as_deref())?;
    if args.format == output::Format::Github {
        output::append_step_summary(&report);
    }
    Ok(match report.status {
        _ if args.exit_zero => 0,
        Status::Healthy | Status::Degraded => 0,
        Status::Failed | Status::Hung => report.action().filter(|_| args.exit_by_action).map_or(1, Action::exit_code),
        Status::Inconclusive => COULD_NOT_TELL,
    })
}

/// The excerpts of `paths`, of which at least one could be read.
pub fn read(corpus: &Corpus, paths: &[PathBuf]) -> anyhow::Result<Vec<Excerpt>> {
    let excerpts = triage_input::read(corpus, paths);
    if excerpts.iter().all(|excerpt| excerpt.problem.is_some() && excerpt.line_count == 0) {
        let problem =
            |excerpt: &Excerpt| format!("\n  {}: {}", excerpt.path, excerpt.problem.as_deref().unwrap_or_default());
        bail!("no readable input{}", excerpts.iter().take(10).map(problem).collect::<String>());
    }
    Ok(excerpts)
}

/// The report lists the hosts of one attempt, and its summaries of the others name theirs too.
pub fn anonymize(report: &mut Report, corpus: &Corpus, excerpts: &[Excerpt]) {
    let attempts = Job::attempts(corpus, excerpts);
    let hosts = attempts.iter().flat_map(Job::named_hosts).map(|(name, _)| name.to_owned());
    triage_report::anonymize(report, hosts.collect(), std::env::var("USER").into_iter().collect());
}
