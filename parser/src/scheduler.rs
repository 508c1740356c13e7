//! The ids by which a scheduler and a rendezvous know a job, wherever a line names them.

use nom::{
    bytes::complete::take_till1,
    character::complete::{char, one_of, u32, u64},
    combinator::opt,
    multi::many1_count,
    sequence::{preceded, terminated},
};

use crate::grammar::{field, find, token};

/// A scheduler's job, and the step of it that a line is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mention {
    /// The job's number.
    pub job: u64,
    /// The number of one `srun` within the job.
    pub step: Option<u32>,
}

/// What Slurm puts before `JOB` or `JOB.STEP`.
const BEFORE_STEP: [&str; 7] = [
    "*** JOB ",
    "*** STEP ",
    "StepId=",
    "srun: job ",
    "srun: Terminating job step ",
    "srun: Force Terminated job ",
    "srun: error: Unable to create step for job ",
];

/// What batch scripts echo. Other programs have a "job id" too, so only a scheduler's own variables count.
const VARIABLES: [&str; 4] = ["SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID"];

/// Each of those holds one of these.
const CLUES: [&str; 4] = ["JOB", "** STEP", "StepId=", "srun: "];

impl Mention {
    /// The job that `line` names as its own.
    pub fn find(line: &str) -> Option<Self> {
        CLUES.iter().find_map(|clue| find(line, clue))?;
        let by_slurm = |before: &&str| field(line, before, (u64, opt(preceded(char('.'), u32))));
        let echoed = |name: &&str| field(line, name, preceded(many1_count(one_of("=: \"'")), u64));
        let (job, step) = BEFORE_STEP
            .iter()
            .find_map(by_slurm)
            .or_else(|| Some((VARIABLES.iter().find_map(echoed)?, None)))?;
        (job > 0).then_some(Self { job, step })
    }
}

/// The `--rdzv-id` that torchrun was given, from its list of arguments or from its rendezvous' messages.
pub fn rendezvous_id(line: &str) -> Option<&str> {
    let quoted = terminated(take_till1(|c| c == '\''), char('\''));
    field(line, "run_id           : ", token)
        .or_else(|| field(line, "rendezvous '", quoted))
        .filter(|id| *id != "none")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_holds_a_clue() {
        for form in BEFORE_STEP.iter().chain(&VARIABLES) {
            assert!(CLUES.iter().any(|clue| form.contains(clue)), "{form}");
        }
    }

    #[test]
    fn only_a_schedulers_own_ids_are_read() {
        let found = |line| Mention::find(line).map(|mention| (mention.job, mention.step));
        let cancelled =
            "slurmstepd: error: *** STEP 4411.2 ON gpu-1 CANCELLED AT 2025-03-04T05:06:07 ***";
        assert_eq!(found(cancelled), Some((4411, Some(2))));
        assert_eq!(found("srun: Terminating StepId=7.batch"), Some((7, None)));
        assert_eq!(found("declare -x SLURM_JOB_ID=\"88\""), Some((88, None)));
        assert_eq!(found("PBS_JOBID: 901.pbs01"), Some((901, None)));
        assert_eq!(found("SLURM_JOB_ID=$SLURM_JOB_ID"), None);
        assert_eq!(found("ray job id: 01000000"), None);
    }

    #[test]
    fn the_default_rendezvous_has_no_id() {
        let closed =
            "The node 'a_1_0' has failed to shutdown the rendezvous 'sft-3' due to an error";
        assert_eq!(rendezvous_id(closed), Some("sft-3"));
        assert_eq!(rendezvous_id("  run_id           : none"), None);
    }
}
