//! Samples how long the job's steps take, over the whole of a log, without reading most of it.
//!
//! The first line of progress after each mark is a sample. Marks are byte offsets, so they do not depend on the
//! chunks, and they grow apart, so their number grows only with the logarithm of the size.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use triage_parser::{
    Time,
    clocks::innermost_time,
    progress::{Progress, Style},
    step_time::stated_seconds,
};

/// A line of progress is looked for in so many bytes after a mark.
pub(crate) const REACH: u64 = 8 << 10;
const FIRST_STRIDE: u64 = 256;
/// Marks for each doubling of the offset.
const MARKS: u64 = 16;
/// Fewer may be of a warm-up, or of some bar that flashed by.
const LEAST_SAMPLES: usize = 3;
const MAX_SAMPLES: usize = 64;
/// Times have whole seconds, so steps are timed over at least so many.
const LEAST_SECONDS: i64 = 20;

/// How long a step took at one place in a log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepSample {
    /// The line that shows it.
    pub line: u64,
    /// The job's own count.
    pub step: u64,
    /// As the line states it, or else the mean since the sample before.
    pub seconds: f64,
}

/// The first mark at or after `offset`.
pub(crate) fn next_mark(offset: u64) -> u64 {
    let stride = ((1 << offset.max(1).ilog2()) / MARKS).max(FIRST_STRIDE);
    offset.next_multiple_of(stride)
}

/// A line of progress that may be a sample.
pub(crate) struct StepLine {
    /// In the log as it is, colours and all.
    pub offset: u64,
    pub line: u64,
    series: u64,
    step: u64,
    time: Option<Time>,
    stated: Option<f64>,
}

impl StepLine {
    /// `None` unless `text` counts the job's steps. Its line is counted only then.
    pub(crate) fn parse(text: &str, offset: u64) -> Option<Self> {
        let progress = Some(Progress::parse(text))
            .filter(|it| it.style == Style::Step || it.style == Style::PlainBar)?;
        Some(Self {
            offset,
            line: 0,
            series: progress.series,
            step: progress.count?,
            time: innermost_time(text),
            stated: stated_seconds(text),
        })
    }
}

#[derive(Default)]
pub(crate) struct Steps(Vec<StepLine>);

impl Steps {
    /// A chunk cannot know whether a mark just before it has its sample already.
    pub(crate) fn append(&mut self, chunk: Vec<StepLine>, first_line: u64) {
        for new in chunk {
            let after_last = self.0.last().map_or(0, |last| last.offset + 1);
            if next_mark(after_last.max((new.offset + 1).saturating_sub(REACH))) <= new.offset {
                self.0.push(StepLine {
                    line: first_line + new.line,
                    ..new
                });
            }
        }
    }

    /// Of the series that covers most of the log.
    pub(crate) fn finish(self) -> Vec<StepSample> {
        let mut all = FxHashMap::<u64, Vec<StepLine>>::default();
        self.0
            .into_iter()
            .for_each(|line| all.entry(line.series).or_default().push(line));
        let span = |lines: &Vec<StepLine>| {
            (
                lines[lines.len() - 1].offset - lines[0].offset,
                lines[0].offset,
            )
        };
        let samples = all
            .into_values()
            .max_by_key(span)
            .map_or(Vec::new(), |lines| timed(&lines));
        if samples.len() < LEAST_SAMPLES {
            return Vec::new();
        }
        let stride = samples.len().div_ceil(MAX_SAMPLES).max(1);
        samples.into_iter().step_by(stride).collect()
    }
}

fn timed(lines: &[StepLine]) -> Vec<StepSample> {
    let mut earlier = &lines[0];
    let mut samples: Vec<StepSample> = Vec::new();
    for now in lines {
        let elapsed = now
            .time
            .zip(earlier.time)
            .map(|(now, then)| now.seconds_after(then));
        let mean = elapsed.filter(|seconds| *seconds >= LEAST_SECONDS && now.step > earlier.step);
        let seconds = now
            .stated
            .or(mean.map(|seconds| seconds as f64 / (now.step - earlier.step) as f64));
        let is_new = samples.last().is_none_or(|last| last.step != now.step);
        samples.extend(seconds.filter(|_| is_new).map(|seconds| StepSample {
            line: now.line,
            step: now.step,
            seconds,
        }));
        if seconds.is_some() || now.step < earlier.step || earlier.time.is_none() {
            earlier = now;
        }
    }
    samples
}

#[cfg(test)]
mod tests {
    use triage_corpus::Corpus;

    use crate::Scanner;

    #[test]
    fn samples_follow_the_run_whatever_the_chunks() {
        let line = |step: u32| {
            let seconds = 2 * step + step.saturating_sub(3000) * 3;
            let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
            format!(
                "2026-03-04 {hour:02}:{minute:02}:{second:02} \x1b[1mstep {step}\x1b[0m loss 2.5\nother output\n"
            )
        };
        let (log, corpus): (String, _) = ((1..6000).map(line).collect(), Corpus::built_in());
        let samples = |size| {
            Scanner::new(&corpus)
                .with_chunk_size(size)
                .scan_text(String::new(), log.as_bytes())
                .steps
        };
        let whole = samples(1 << 20);
        assert_eq!(whole, samples(3000));
        assert!((30..=64).contains(&whole.len()), "{}", whole.len());
        assert_eq!(
            (whole[0].seconds, whole[whole.len() - 1].seconds),
            (2.0, 5.0)
        );
        assert!(
            whole
                .iter()
                .all(|sample| sample.line == 2 * sample.step - 1)
        );
    }
}
