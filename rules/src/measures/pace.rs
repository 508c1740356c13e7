//! Gathers the times of collectives, from the best source that has them, and the times of steps.

use std::{collections::BTreeMap, sync::LazyLock};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use triage_job::{Identity, Job, short_name};
use triage_parser::{dump::Dump, nccl::Stamp, timings::Timings};
use triage_perf::{
    lateness::{self, Lateness, Rank, Track},
    statistics::median,
};
use triage_report::StepTime;
use triage_scan::CallTimes;

use super::Spans;

static NO_TIMES: LazyLock<CallTimes> = LazyLock::new(CallTimes::default);

#[derive(Default)]
pub(crate) struct Pace<'a> {
    pub steps: Vec<StepTime>,
    pub lateness: Lateness,
    /// Those that `lateness` gives by index.
    pub ranks: Vec<Timed<'a>>,
    /// Every group has the times of all its members.
    pub is_whole: bool,
    /// Some source has times, even if of too few steps.
    pub has_times: bool,
}

/// A rank whose collectives have times.
pub(crate) struct Timed<'a> {
    pub who: Identity<'a>,
    pub file: usize,
    /// The line of its last collective, with that line's words. A dump has none.
    pub line: Option<(u64, String)>,
}

/// What one source has.
#[derive(Default)]
struct Source<'a> {
    timed: Vec<Timed<'a>>,
    ranks: Vec<Rank<'a>>,
    indices: FxHashMap<Identity<'a>, usize>,
    clocks: FxHashMap<&'a str, usize>,
    /// How many members each group lacks.
    missing: FxHashMap<usize, i64>,
}

impl<'a> Source<'a> {
    fn add(&mut self, timed: Timed<'a>, size: usize, track: Track<'a>) -> &mut Rank<'a> {
        let index = *self.indices.entry(timed.who).or_insert(self.ranks.len());
        if index == self.ranks.len() {
            let clock = timed
                .who
                .host
                .map_or(index, |host| *self.clocks.entry(host).or_insert(index));
            self.ranks.push(Rank {
                clock,
                ..Rank::default()
            });
            self.timed.push(timed);
        }
        let rank = &mut self.ranks[index];
        // A second copy of a dump adds nothing.
        if !track.timings.is_empty() && rank.tracks.iter().all(|other| other.group != track.group) {
            *self.missing.entry(track.group).or_insert(size as i64) -= 1;
            rank.tracks.push(track);
        }
        rank
    }
}

fn track(group: usize, timings: &Timings) -> Track<'_> {
    Track {
        group,
        timings,
        meetings: &[],
        shift: 0,
        precision: 1,
    }
}

impl<'a> Pace<'a> {
    pub(super) fn of(job: &Job<'a>, spans: &Spans) -> Self {
        let mut pace = Self::default();
        for read in [from_inspector, from_dumps, from_calls] {
            let source = read(job);
            pace.has_times |= !source.missing.is_empty();
            if let Some(lateness) = lateness::judge(&source.ranks) {
                pace.is_whole = source.missing.values().all(|missing| *missing <= 0);
                (pace.lateness, pace.ranks) = (lateness, source.timed);
                break;
            }
        }
        let printed = job.files.iter().enumerate().map(|(file, excerpt)| {
            let own = excerpt
                .steps
                .iter()
                .filter(|sample| spans.get(file).contains(&sample.line));
            own.map(|sample| StepTime {
                step: sample.step,
                seconds: sample.seconds,
            })
            .collect_vec()
        });
        let counted = (1..)
            .zip(&pace.lateness.steps)
            .map(|(step, seconds)| StepTime {
                step,
                seconds: *seconds,
            });
        let printed = printed
            .rev()
            .max_by_key(Vec::len)
            .filter(|steps| !steps.is_empty());
        pace.steps = printed.unwrap_or_else(|| counted.collect());
        pace
    }

    pub(crate) fn step_seconds(&self) -> Option<f64> {
        median(self.steps.iter().map(|step| step.seconds))
    }
}

fn from_dumps<'a>(job: &Job<'a>) -> Source<'a> {
    let (mut source, mut numbers) = (Source::default(), FxHashMap::default());
    for file in &job.dumps {
        let (Dump::Flight(record), Some(rank)) = (file.dump, file.rank) else {
            continue;
        };
        for group in &record.groups {
            // The groups of one split can share a name.
            let next = numbers.len();
            let number = *numbers
                .entry((&group.name, group.members.first()))
                .or_insert(next);
            let size = group
                .members
                .iter()
                .map(|(.., length)| *length as usize)
                .sum();
            let timed = Timed {
                who: job.who(rank),
                file: file.file,
                line: None,
            };
            source
                .add(timed, size, track(number, &group.timings))
                .has_transfers |= group.has_transfers;
        }
    }
    source
}

fn from_calls<'a>(job: &Job<'a>) -> Source<'a> {
    let mut source = Source::default();
    let Some(first) = job
        .calls
        .iter()
        .find_map(|(_, calls)| calls.times.as_ref()?.calls.last_at())
    else {
        return source;
    };
    for (number, group) in job.callers().into_iter().enumerate() {
        for (who, file, calls) in group
            .iter()
            .filter_map(|(writer, calls)| calls.map(|(file, calls)| (writer.who, file, calls)))
        {
            let times = calls.times.as_deref().unwrap_or(&NO_TIMES);
            let track = Track {
                meetings: &times.meetings,
                // Stamps have no date, and each rank counts from its own first midnight.
                shift: Stamp::whole_days(
                    first.saturating_sub(times.calls.last_at().unwrap_or(first)),
                ),
                precision: times.precision,
                ..track(number, &times.calls)
            };
            let who = who.rank.map_or(who, |rank| job.who(rank));
            let line = calls
                .tail
                .last()
                .map(|(line, call)| (*line, call.to_string()));
            let size = calls.size.unwrap_or(0) as usize;
            source
                .add(Timed { who, file, line }, size, track)
                .has_transfers |= calls.last_transfer > 0;
        }
    }
    source
}

fn from_inspector<'a>(job: &Job<'a>) -> Source<'a> {
    let all = || {
        job.files
            .iter()
            .enumerate()
            .flat_map(|(file, excerpt)| excerpt.inspected.iter().map(move |it| (file, it)))
    };
    let mut source = Source::default();
    if all().next().is_none() {
        return source;
    }
    // A communicator's ranks are global if it is the only one that holds every process.
    let processes = all().map(|(_, it)| (&it.host, it.pid)).unique().count();
    let widest = all().filter(|(_, it)| it.size as usize >= processes.max(job.size() as usize));
    let mut ranks = FxHashMap::default();
    for (_, it) in widest {
        let rank = ranks
            .entry((short_name(&it.host), it.pid))
            .or_insert(Some(it.rank));
        *rank = rank.filter(|rank| *rank == it.rank);
    }
    ranks.extend(
        job.ranks
            .values()
            .filter_map(|who| Some(((who.host?, who.pid?), who.rank))),
    );
    let mut numbers = BTreeMap::new();
    for (file, it) in all() {
        let (host, next) = (short_name(&it.host), numbers.len());
        let who = Identity {
            rank: ranks.get(&(host, it.pid)).copied().flatten(),
            pid: Some(it.pid),
            ..Identity::host(host)
        };
        let number = *numbers
            .entry((&it.comm, it.operation as u8))
            .or_insert(next);
        let line = Some((
            it.line,
            format!("\"rank\":{} … \"coll\":\"{:?}\" …", it.rank, it.operation),
        ));
        source.add(
            Timed { who, file, line },
            it.size as usize,
            track(number, &it.timings),
        );
    }
    source
}
