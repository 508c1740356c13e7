use serde::{Deserialize, Serialize};
use triage_parser::{ANCHORS, clocks::Clocks, dump::Dump, kubernetes::Pod};

use crate::{CallTrack, Inspected, Stacks, StartUp, StepSample};

/// Low enough that sums over a job cannot overflow.
const MAX_COUNT: u64 = 1 << 40;

/// What is kept of one file. It holds lines and not their meaning, so newer rules can judge it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Excerpt {
    /// As the user gave it.
    pub path: String,
    /// Those that a rule or a parser may have a use for.
    pub lines: Vec<Line>,
    /// What NCCL's COLL lines show, for each process and communicator.
    pub calls: Vec<CallTrack>,
    /// Messages that tell of the setup, and the lines of benchmarks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<Line>,
    /// What NCCL Inspector measured.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inspected: Vec<Inspected>,
    /// How long steps took, at some places in the log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepSample>,
    /// What the file holds, if it is a Flight Recorder dump or RAS's JSON.
    pub dump: Option<Dump>,
    /// The stack dumps in it.
    #[serde(skip_serializing_if = "Stacks::is_empty")]
    pub stacks: Stacks,
    /// What kubectl's JSON or YAML says. Its tables and descriptions are among the lines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<Pod>,
    /// Of all that was read, kept or not.
    pub line_count: u64,
    /// The number of the last line that has text and is not NCCL's, or 0.
    pub last_other_line: u64,
    /// NCCL lines that other output cut into, so that counts of this file's calls cannot be trusted.
    pub damaged_lines: u64,
    /// The file grew while it was read.
    pub growing: bool,
    /// Why the file was read only in part, or not at all.
    pub problem: Option<String>,
    /// What [`repeated_lines`](crate::repeated_lines) goes by. It only saves time, so it is not stored.
    #[serde(skip)]
    pub start_up: Option<StartUp>,
}

/// A line that was kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// Counts `\n` from 1.
    pub number: u64,
    /// Without colour codes, a collector's JSON record or an unknown prefix. Text between carriage returns counts as a line.
    pub text: Box<str>,
    /// How many lines like it this one stands for, itself included.
    pub count: u64,
}

impl Excerpt {
    /// The excerpt of a file that gave nothing, with the reason.
    pub fn unreadable(path: String, problem: String) -> Self {
        Self {
            path,
            problem: Some(problem),
            ..Self::default()
        }
    }

    /// How the times of its collector stand to the job's.
    pub fn clocks(&self) -> Clocks {
        Clocks::of(self.lines.iter().map(|line| &*line.text))
    }

    /// What was kept of one line, which carriage returns may have cut in parts.
    pub fn lines_at(&self, number: u64) -> impl Iterator<Item = &Line> {
        let start = self.lines.partition_point(|line| line.number < number);
        self.lines[start..]
            .iter()
            .take_while(move |line| line.number == number)
    }

    /// Whether `now` may be a later reading of the same file. A dump is rewritten whole.
    ///
    /// A longer log keeps other lines of the same start, but always the first of a kind.
    pub fn has_grown_into(&self, now: &Self) -> bool {
        let at = |number| now.lines_at(number);
        let is_kept = |old: &Line| at(old.number).any(|line| line.text == old.text);
        // The last line may have been half written.
        let mut whole = self
            .lines
            .iter()
            .filter(|line| line.number < self.line_count);
        let first = whole
            .clone()
            .find(|line| ANCHORS.iter().any(|anchor| line.text.contains(anchor)));
        self.dump.is_some() && now.dump.is_some()
            || self.line_count <= now.line_count
                && first.is_none_or(is_kept)
                && whole.all(|line| is_kept(line) || at(line.number).next().is_none())
    }

    /// Whether anything was read from its file.
    pub fn has_content(&self) -> bool {
        self.line_count > 0 || self.dump.is_some() || !self.stacks.is_empty()
    }

    /// Whether a scan could have made it. Later stages rely on that, so ask it of any excerpt that was stored.
    pub fn is_sound(&self) -> bool {
        let is_line = |number: u64| number <= self.line_count;
        let line = |line: &Line| is_line(line.number) && (1..MAX_COUNT).contains(&line.count);
        let track = |track: &CallTrack| {
            (track.tail.len() as u64..MAX_COUNT).contains(&track.count)
                && track.tail.is_empty() == (track.count == 0)
                && track.tail.iter().all(|(line, _)| is_line(*line))
                && track
                    .checkpoints
                    .iter()
                    .all(|(count, _, line)| *count <= track.count && is_line(*line))
                && is_line(track.last_transfer)
        };
        self.line_count.max(self.damaged_lines) < MAX_COUNT
            && is_line(self.last_other_line)
            && self.lines.is_sorted_by_key(|line| line.number)
            && self.lines.iter().all(line)
            && self.calls.iter().all(track)
            && self.stacks.is_sound(self.line_count)
            && self.readings.iter().all(line)
            && self
                .inspected
                .iter()
                .all(|track| track.rank < track.size && track.size <= triage_parser::MAX_RANKS)
            && self.dump.as_ref().is_none_or(Dump::is_sound)
    }
}
