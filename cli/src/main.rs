//! The command line: arguments, reading input and writing the report. It knows nothing of NCCL.

// These macros panic on a full or closed stream.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod archive;
mod args;
mod check_rules;
mod digest;
mod duration;
mod expected;
mod explain;
mod jobs;
mod live;
mod manual;
mod memory;
mod output;
mod repro;
mod run;
mod site_rules;
mod triage;

use std::{mem::ManuallyDrop, process::ExitCode};

use rayon::ThreadPoolBuilder;

use crate::args::{Cli, Command};

/// For bad usage, no readable input and an inconclusive report.
const COULD_NOT_TELL: u8 = 2;

fn main() -> ExitCode {
    match dispatch(Cli::read()) {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            output::say_lines(format!("{error:#}").lines());
            ExitCode::from(COULD_NOT_TELL)
        }
    }
}

fn dispatch(mut cli: Cli) -> anyhow::Result<u8> {
    let has_triage_options = cli.triage != triage::Args::default();
    anyhow::ensure!(
        cli.command.is_none() || !has_triage_options,
        "put a command's options after its name"
    );
    if let Some(Command::CheckRules(args)) = &cli.command {
        return check_rules::run(args, &cli.rules);
    }
    // These two must stay to look after their children.
    if !matches!(cli.command, Some(Command::Run(_) | Command::Repro(_))) {
        memory::watch();
    }
    let corpus = match site_rules::muted_corpus(&cli.rules, &cli.mute) {
        // A fault of ours must not keep a job from starting.
        Err(error) if matches!(cli.command, Some(Command::Run(_) | Command::AnalyseRun)) => {
            output::say(&format!("going on without your rules: {error:#}"));
            cli.rules.clear();
            cli.mute.clear();
            triage_corpus::Corpus::built_in()
        }
        corpus => corpus?,
    };
    // The process ends with its command, and the rules take long to free.
    let corpus = ManuallyDrop::new(corpus);
    // Outside the pool, this thread would hand over each small piece of work and sleep until it is done.
    let pool = || ThreadPoolBuilder::new().use_current_thread().build();
    let _pool = ManuallyDrop::new(cli.command.is_none().then(pool));
    let (archive, site_options) = (cli.archive.as_deref(), cli.site_options());
    match cli.command {
        None => triage::run(&corpus, &cli.triage, archive),
        Some(Command::Repro(args)) => repro::run(&corpus, &args, &cli.rules),
        Some(Command::Run(args)) => Ok(run::run(&args, &site_options, archive)),
        Some(Command::AnalyseRun) => run::analysis::run(&corpus),
        Some(Command::Archive(args)) => archive::run(&corpus, &args, archive),
        Some(Command::Digest(args)) => digest::run(&corpus, &args),
        Some(Command::Live(args)) => live::run(ManuallyDrop::into_inner(corpus), &args, archive),
        Some(Command::CheckRules(_)) => unreachable!("it loads the rules itself"),
        Some(Command::Manual(args)) => manual::run(&args),
        Some(Command::Explain(args)) => explain::run(&corpus, &args),
    }
}
