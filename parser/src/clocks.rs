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
/// From the westernmost zone to the easternmost.
const MAX_ZONES: i64 = 52 * HALF_HOUR;
/// A collector's times start within so many lines.
const FIRST_LINES: usize = 16;
const ENOUGH_PAIRS: usize = 256;

/// Who put a time on a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    /// The process itself, in a header that [`Prefix`] knows.
    Writer,
    /// Any other logger, or the message's own words.
    Logger,
    /// What collected the log. It stamps every line, whoever wrote it.
    Collector,
}

/// How the times of a log's collector stand to those of its job. By default they are taken as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Clocks {
    /// The seconds by which the collector's zone is ahead.
    ahead: i64,
    /// The collector did not get the lines as they were written, so its times say nothing of the job.
    is_unrelated: bool,
    /// Times of the other form are another collector's, such as those of a host's journal beside a pod's log.
    has_year: bool,
}

impl Clocks {
    /// By what most of the lines with both times say, if there are any.
    pub fn of<'a>(lines: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        lines.clone().take(FIRST_LINES).find_map(collectors_time)?;
        let pair = |line| {
            let (collected, place) = collectors_time(line)?;
            Some((collected, loggers_time(line, place.end)?))
        };
        let pairs: Vec<_> = lines.filter_map(pair).take(ENOUGH_PAIRS).collect();
        let has_year = pairs.first()?.0.has_year();
        let zone = |(collected, logged): &(Time, Time)| {
            let ahead = collected.seconds_after(*logged);
            let zone = (ahead + HALF_HOUR / 2).div_euclid(HALF_HOUR) * HALF_HOUR;
            ((ahead - zone).abs() <= CLOCK_ERROR && zone.abs() <= MAX_ZONES).then_some(zone)
        };
        let mut zones = pairs.iter().filter_map(zone).sorted().dedup_with_count();
        let agreed = zones.find(|(count, _)| 2 * count >= pairs.len());
        Some(Self {
            ahead: agreed.map_or(0, |(_, zone)| zone),
            is_unrelated: agreed.is_none(),
            has_year,
        })
    }

    /// When a message was written, by the job's clock.
    pub fn time_of(self, message: &Message) -> Option<(Time, Clock)> {
        let own = message.prefix.time.map(|time| (time, Clock::Writer));
        own.or_else(|| self.time_on(message.text))
    }

    /// The same for a line whose prefixes were not read.
    pub fn time_on(self, line: &str) -> Option<(Time, Clock)> {
        let (first, place) = Time::place(line)?;
        let Some(end) = end_of_collectors(line, &place) else {
            return Some((first, Clock::Logger));
        };
        let logged = |time| (time, Clock::Logger);
        let collected = match first.has_year() == self.has_year {
            true => first.plus(-self.ahead).filter(|_| !self.is_unrelated),
            false => Some(first),
        };
        (loggers_time(line, end).map(logged))
            .or(collected.map(|time| (time, Clock::Collector)))
            .or_else(|| Time::find(&line[end..]).map(logged))
    }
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

    const STEP: &str = "2026-03-04 13:06:07,114 - root - INFO - step 5";

    fn read(clocks: Clocks, line: &str) -> Option<(String, Clock)> {
        let (time, clock) = clocks.time_on(line)?;
        Some((time.to_string(), clock))
    }

    #[test]
    fn the_logger_s_time_counts_behind_any_collector_s() {
        for front in [
            "",
            "2026-03-04T05:06:08.123456789Z stderr F ",
            "[pod/job-worker-0/main] 2026-03-04T06:06:08.1+01:00 [rank3]:[titan] ",
            "[2026-03-04T05:06:08.123Z] ",
            "Mar  4 05:06:08 login1 train.sh[4242]: ",
        ] {
            assert_eq!(
                read(Clocks::default(), &format!("{front}{STEP}")),
                Some(("2026-03-04T13:06:07".into(), Clock::Logger)),
                "{front}"
            );
        }
    }

    #[test]
    fn a_collector_s_time_is_moved_to_the_job_s_zone_or_left_out() {
        for (collected, time) in [
            ("03-04T13:06:09", Some("05:10:00")),
            ("03-04T05:06:09", Some("13:10:00")),
            ("03-04T13:20:00", None),
            ("03-09T13:06:09", None),
        ] {
            let clocks = Clocks::of([&*format!("2026-{collected}Z {STEP}")].into_iter()).unwrap();
            let journal = read(clocks, "Mar  4 05:10:00 gpu-1 slurmd[7]: launch");
            assert_eq!(journal.unwrap().0, "--03-04T05:10:00");
            assert_eq!(
                read(clocks, "2026-03-04T05:10:00Z step 6"),
                time.map(|time| (format!("2026-03-04T{time}"), Clock::Collector))
            );
        }
    }

    #[test]
    fn a_time_that_a_message_mentions_says_nothing_of_the_clocks() {
        let line = "2026-03-04T05:06:07Z step 5, to end at 2026-03-06 01:13:00";
        assert_eq!(Clocks::of([line].into_iter()), None);
        assert_eq!(
            read(Clocks::default(), line),
            Some(("2026-03-04T05:06:07".into(), Clock::Collector))
        );
    }
}
