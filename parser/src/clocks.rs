//! A collector's time in front of a line, and the logger's own behind it.
//!
//! The collector may be in another time zone, and it stamps a line when it gets it, which for a saved log may be days later.

use std::ops::Range;

use itertools::Itertools;

use crate::{Message, Prefix, Time, has_text};

/// Time zones differ by multiples of this.
pub const HALF_HOUR: i64 = 1800;
/// More seconds than the clocks of a cluster differ by.
pub const CLOCK_ERROR: i64 = 120;
/// The half hours from the westernmost zone to the easternmost.
const MAX_ZONES: i64 = 52;
/// A collector's times start within so many lines.
const FIRST_LINES: usize = 16;
const ENOUGH_PAIRS: usize = 256;

/// Who put a time on a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    /// The process itself, in a header that [`Prefix`] knows. So many half hours were added to it.
    Writer(i8),
    /// Any other logger, or the message's own words.
    Logger,
    /// What collected the log. It stamps every line, whoever wrote it.
    Collector,
}

/// How the times of a log's collector stand to those of its job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Clocks {
    /// The half hours by which the collector is ahead on most lines that have both.
    zone: Option<i8>,
    /// When the collector got all at once what was written earlier. Its times of that moment say nothing of the job.
    poured_at: Option<Time>,
}

impl Clocks {
    /// By the lines of one log that have both times.
    pub fn of<'a>(lines: impl DoubleEndedIterator<Item = &'a str> + Clone) -> Self {
        let Some((first, _)) = lines.clone().take(FIRST_LINES).find_map(collectors_time) else {
            return Self::default();
        };
        let last = lines
            .clone()
            .rev()
            .find_map(collectors_time)
            .map_or(first, |(time, _)| time);
        let pair = |line| {
            let (collected, place) = collectors_time(line)?;
            Some((collected, loggers_time(line, place.end)?))
        };
        let pairs: Vec<_> = lines.filter_map(pair).take(ENOUGH_PAIRS).collect();
        let zones = pairs
            .iter()
            .filter_map(|(collected, own)| zone_between(*collected, *own));
        let agreed = zones
            .sorted()
            .dedup_with_count()
            .find(|(count, _)| 2 * count >= pairs.len());
        let poured_at = pairs.first().zip(pairs.last()).and_then(|(start, end)| {
            let stood_still = is_same_moment(start.0, end.0) && !is_same_moment(start.1, end.1);
            (agreed.is_none() && (stood_still || is_same_moment(first, last))).then_some(start.0)
        });
        Self {
            zone: agreed.map(|(_, zone)| zone),
            poured_at,
        }
    }

    /// Those of several logs. Logs that were printed together show that moment only where a logger gave times.
    pub fn together(mut all: Vec<Self>) -> Vec<Self> {
        let moment = all.iter().find_map(|clocks| clocks.poured_at);
        for clocks in &mut all {
            clocks.poured_at = clocks.poured_at.or(moment);
        }
        all
    }

    /// When a message was written, in the collector's zone if it has one.
    pub fn time_of(self, message: &Message) -> Option<(Time, Clock)> {
        let line = message.text;
        if let Some(own) = message.prefix.time {
            return Some(self.writers_time(line, own));
        }
        let (first, place) = Time::place(line)?;
        let Some(end) = end_of_collectors(line, &place) else {
            return Some((first, Clock::Logger));
        };
        if self.was_poured(first) {
            return Some((Time::find(&line[end..])?, Clock::Logger));
        }
        let Some(own) = loggers_time(line, end) else {
            return Some((first, Clock::Collector));
        };
        let zone = zone_between(first, own).or(self.zone);
        Some((zone.map_or(first, |zone| own.in_zone(zone)), Clock::Logger))
    }

    /// The same for the time that the writer of `line` gave.
    pub fn writers_time(self, line: &str, own: Time) -> (Time, Clock) {
        // A scheduler or a kernel need not be in the job's zone.
        let live = collectors_time(line).filter(|(collected, _)| !self.was_poured(*collected));
        let zone = live.and_then(|(collected, _)| zone_between(collected, own));
        let zone = zone.or(self.zone).unwrap_or(0);
        (own.in_zone(zone), Clock::Writer(zone))
    }

    fn was_poured(self, collected: Time) -> bool {
        self.poured_at
            .is_some_and(|moment| is_same_moment(moment, collected))
    }
}

impl Time {
    /// On a clock that is so many half hours ahead.
    pub fn in_zone(self, ahead: i8) -> Self {
        match ahead {
            0 => self,
            _ => self.plus(i64::from(ahead) * HALF_HOUR).unwrap_or(self),
        }
    }
}

fn is_same_moment(one: Time, other: Time) -> bool {
    one.seconds_after(other).abs() <= CLOCK_ERROR
}

/// The half hours between two times, if they may be one moment in two zones.
fn zone_between(collected: Time, own: Time) -> Option<i8> {
    let ahead = collected.seconds_after(own);
    let zone = (ahead + HALF_HOUR / 2).div_euclid(HALF_HOUR);
    ((ahead - zone * HALF_HOUR).abs() <= CLOCK_ERROR && zone.abs() <= MAX_ZONES)
        .then_some(zone as i8)
}

/// The time that best tells how long after a line like it `line` was written. Output reaches a collector in bursts.
pub fn innermost_time(line: &str) -> Option<Time> {
    let logged = collectors_time(line).and_then(|(_, place)| loggers_time(line, place.end));
    logged.or_else(|| Time::find(line))
}

/// The time that a collector may have put on `line`, and where it stands. A few loggers write theirs in the same way.
pub fn collectors_time(line: &str) -> Option<(Time, Range<usize>)> {
    let (time, place) = Time::place(line)?;
    Some((time, place.start..end_of_collectors(line, &place)?))
}

/// Collectors write `2025-03-04T05:06:07.123Z`, with any zone, or syslog's `Mar  4 05:06:07`, and no message before it.
fn end_of_collectors(line: &str, place: &Range<usize>) -> Option<usize> {
    let zone = match line.as_bytes()[place.start..] {
        [b'A'..=b'Z', b'a'..=b'z', ..] => 0,
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..] => {
            let rest = &line[place.end..];
            rest.len() - crate::time::zone(rest).ok()?.0.len()
        }
        _ => return None,
    };
    (!has_text(line[..place.start].trim_end_matches('['))).then_some(place.end + zone)
}

/// The time that stands from `start` on among the prefixes of `line`, or opens its message.
fn loggers_time(line: &str, start: usize) -> Option<Time> {
    let (time, place) = Time::place(&line[start..])?;
    let body = line.len() - Prefix::default().read(line).len();
    (start + place.start <= body + "[".len()).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages;

    /// The time of day of each line of a log.
    fn times(lines: &[&str]) -> Vec<String> {
        let clocks = Clocks::of(lines.iter().copied());
        let time = |line: &&str| {
            let time = clocks.time_of(&messages(line).next().unwrap());
            time.map_or("none".into(), |(time, _)| {
                time.to_string().split_once('T').unwrap().1.to_owned()
            })
        };
        lines.iter().map(time).collect()
    }

    #[test]
    fn a_logger_s_time_is_found_behind_any_collector_s() {
        for front in [
            "2026-03-04T05:06:08.123456789Z stderr F ",
            "[pod/job-worker-0/main] 2026-03-04T05:06:08.1+01:00 [rank3]:[titan] ",
            "[2026-03-04T05:06:08.123Z] ",
            "Mar  4 05:06:08 login1 train.sh[4242]: ",
        ] {
            let line = format!("{front}2026-03-04 13:06:07,114 - root - INFO - step 5");
            assert_eq!(times(&[&line]), ["05:06:07"], "{front}");
            assert_eq!(innermost_time(&line), Time::parse("2026-03-04 13:06:07"));
        }
    }

    #[test]
    fn writers_in_several_zones_come_to_the_collector_s() {
        let lines = [
            "Mar  4 10:00:01 a job[1]: 2026-03-04 15:30:00 INFO step 1",
            "Mar  4 10:07:00 a job[1]: 2026-03-04 15:31:00 INFO step 2, which was held back",
            "Mar  4 10:08:00 a kernel: NVRM: Xid",
            "Mar  4 10:09:00 a job[1]: KeyError: 1",
            "Mar  4 10:10:00 a job[1]: [E304 15:40:00.1 Work.cpp:1] x",
        ];
        assert_eq!(
            times(&lines),
            ["10:00:00", "10:01:00", "10:08:00", "10:09:00", "10:10:00"]
        );
    }

    #[test]
    fn the_moment_at_which_a_finished_log_was_printed_is_left_out() {
        let lines = [
            "2026-03-04T09:00:00Z Run the job",
            "2026-03-04T11:13:00Z 2026-03-04 09:01:00 INFO step 1",
            "2026-03-04T11:13:00Z 2026-03-04 10:01:00 INFO step 2",
            "2026-03-04T11:13:01Z KeyError: 1",
        ];
        assert_eq!(times(&lines), ["09:00:00", "09:01:00", "10:01:00", "none"]);
        assert_eq!(times(&lines[2..]), ["10:01:00", "none"]);
    }

    #[test]
    fn another_time_on_a_line_changes_none() {
        for words in [
            "[2026-02-11 08:13:44] restored",
            "[2026-03-04 09:30:00] x",
            "[ETA 2026-03-06 01:13:00] step 5",
            "to end at 2026-03-04 12:00:00",
        ] {
            let lines = [
                &format!("2026-03-04T10:00:00Z {words}"),
                "2026-03-04T10:30:00Z step 6",
            ];
            assert_eq!(times(&lines)[1], "10:30:00");
        }
        assert_eq!(
            times(&[
                "2026-03-04T10:00:00Z [ETA 2026-03-06 01:13:00] step 5",
                "2026-03-04T10:30:00Z x"
            ])[0],
            "10:00:00"
        );
    }
}
