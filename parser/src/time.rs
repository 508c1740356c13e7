//! The times that loggers print.

use std::{fmt, ops::Range};

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime},
    tz::Offset,
};
use nom::{
    Parser,
    branch::alt,
    bytes::complete::{take, take_while_m_n},
    character::complete::{alpha1, char, digit1, one_of, space0, space1, u32, u64},
    combinator::{opt, peek, value, verify},
    sequence::{delimited, preceded},
};

use crate::grammar::{Parsed, start};

/// A moment on the writer's clock, to the second: PyTorch's fraction comes from another clock.
///
/// PyTorch and syslog print no year. Such times compare rightly once [`Time::near`] has placed them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    // Half the size of a `DateTime`, and every entry of a job has two.
    date: Date,
    clock: (i8, i8, i8),
    has_year: bool,
}

/// Where a time with no year is kept until it is placed. Every day exists in it.
const LEAP_YEAR: i16 = 2000;
const HALF_A_YEAR: SignedDuration = SignedDuration::from_hours(183 * 24);
/// A logger's time stands this near the start of its line.
const MAX_COLUMN: usize = 100;
const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];

impl Time {
    fn new(year: Option<u32>, month: u32, day: u32, seconds: u32) -> Option<Self> {
        let year = year.filter(|year| (1970..3000).contains(year));
        let (month, day) = (month.try_into().ok()?, day.try_into().ok()?);
        let date = Date::new(year.map_or(LEAP_YEAR, |year| year as i16), month, day).ok()?;
        // Hour 24 and leap seconds are rare, and the library's sum is slow.
        let moment = match [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|part| part as i8)
        {
            [hour @ 0..24, minute, second] => date.at(hour, minute, second, 0),
            _ => DateTime::from(date)
                .checked_add(SignedDuration::from_secs(seconds.into()))
                .ok()?,
        };
        Some(Self::at(moment, year.is_some()))
    }

    fn at(moment: DateTime, has_year: bool) -> Self {
        let clock = (moment.hour(), moment.minute(), moment.second());
        Self {
            date: moment.date(),
            clock,
            has_year,
        }
    }

    fn moment(self) -> DateTime {
        let (hour, minute, second) = self.clock;
        self.date.at(hour, minute, second, 0)
    }

    /// Reads `2025-03-04T05:06:07` and its variants.
    pub fn parse(text: &str) -> Option<Self> {
        start(text, iso)
    }

    /// The time in UTC, so many seconds after 1970 began.
    pub fn from_epoch(seconds: i64) -> Option<Self> {
        let moment = Offset::UTC.to_datetime(Timestamp::from_second(seconds).ok()?);
        Some(Self::at(moment, true))
    }

    /// The first date with a time near the start of a line, whoever put it there.
    pub fn find(line: &str) -> Option<Self> {
        Some(Self::place(line)?.0)
    }

    /// Like [`Self::find`], with where it stands.
    pub(crate) fn place(line: &str) -> Option<(Self, Range<usize>)> {
        let bytes = &line.as_bytes()[..line.len().min(MAX_COLUMN)];
        let is_clock = |colon: &usize| {
            bytes.get(colon + 3) == Some(&b':') && bytes[colon + 1].is_ascii_digit()
        };
        let colon = memchr::memchr_iter(b':', bytes).find(is_clock)?;
        let starts_a_date = |at: &usize| {
            let before = at.checked_sub(1).map_or(b' ', |before| bytes[before]);
            bytes[*at].is_ascii_alphanumeric() && !before.is_ascii_alphanumeric()
        };
        let mut starts =
            (colon.saturating_sub("2025-03-04  05".len())..colon).filter(starts_a_date);
        starts.find_map(|at| {
            let logged = preceded(one_of("VIWEF"), glog);
            let mut any = alt((iso, american, month_and_day, logged, ctime));
            let (rest, time) = any.parse(&line[at..]).ok()?;
            Some((time, at..line.len() - rest.len()))
        })
    }

    /// Whether its line gave the year, or a line of the same job did.
    pub fn has_year(self) -> bool {
        self.has_year
    }

    /// Gives a time with no year the one that puts it nearest to `other`.
    pub fn near(self, other: Self) -> Self {
        if self.has_year {
            return self;
        }
        let years = [0, 1, -1].map(|shift| {
            self.moment()
                .with()
                .year(other.moment().year() + shift)
                .build()
        });
        let nearest = years
            .into_iter()
            .flatten()
            .min_by_key(|moment| moment.duration_since(other.moment()).abs());
        nearest.map_or(self, |moment| Self::at(moment, other.has_year))
    }

    /// The time that the others of a job are placed [`near`](Self::near).
    /// Where none has a year, February has 29 days only if one of them says so.
    pub fn reference(times: impl Iterator<Item = Self> + Clone) -> Option<Self> {
        let is_leap_day = |time: &Self| (time.moment().month(), time.moment().day()) == (2, 29);
        let first = times.clone().next()?;
        let leap_day = times.clone().find(is_leap_day);
        let has_that_day = |dated: &Self| {
            leap_day.is_none_or(|day| {
                let placed = day.near(*dated).moment();
                placed.duration_since(dated.moment()).abs() <= HALF_A_YEAR
            })
        };
        let dated = times.clone().find(|time| time.has_year);
        let telling = dated.filter(has_that_day).or(leap_day);
        telling.or_else(|| {
            Some(Self {
                date: first.date.with().year(LEAP_YEAR + 2).build().ok()?,
                ..first
            })
        })
    }

    /// So many seconds later.
    pub fn plus(self, seconds: i64) -> Option<Self> {
        let later = self
            .moment()
            .checked_add(SignedDuration::from_secs(seconds));
        Some(Self::at(later.ok()?, self.has_year))
    }

    /// Negative when `self` is the earlier one.
    pub fn seconds_after(self, other: Self) -> i64 {
        let own = self.near(other);
        own.moment()
            .duration_since(other.near(own).moment())
            .as_secs()
    }
}

/// ISO 8601 with no zone: `2025-03-04T05:06:07`, or `--03-04T05:06:07` where the year is unknown.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.moment()
            .strftime(if self.has_year {
                "%Y-%m-%dT%H:%M:%S"
            } else {
                "--%m-%dT%H:%M:%S"
            })
            .fmt(f)
    }
}

/// The seconds since boot with which `dmesg` starts a line.
pub fn uptime(line: &str) -> Option<u64> {
    let stamp = &line[line.find('[')?..];
    start(
        stamp,
        delimited((char('['), space0), u64, (char('.'), digits(6), char(']'))),
    )
}

fn digits<'a>(count: usize) -> impl Parser<&'a str, Output = u32, Error = ()> {
    take_while_m_n(count, count, |c: char| c.is_ascii_digit()).map_res(str::parse)
}

/// `05:06:07`, with any fraction, as seconds into the day.
pub fn clock(input: &str) -> Parsed<'_, u32> {
    let part = || verify(u32, |n| *n <= 60);
    (
        part(),
        char(':'),
        part(),
        char(':'),
        part(),
        opt((one_of(".,"), digit1)),
    )
        .map(|(hour, _, minute, _, second, _)| hour * 3600 + minute * 60 + second)
        .parse(input)
}

/// `Z`, `+01:00` or `+0100`.
pub(crate) fn zone(input: &str) -> Parsed<'_, ()> {
    let offset = (one_of("+-"), digits(2), opt(char(':')), digits(2));
    alt((value((), char('Z')), value((), offset))).parse(input)
}

pub fn iso(input: &str) -> Parsed<'_, Time> {
    (
        u32,
        one_of("-/"),
        u32,
        one_of("-/"),
        u32,
        one_of("T _"),
        clock,
    )
        .map_opt(|(year, _, month, _, day, _, seconds)| Time::new(Some(year), month, day, seconds))
        .parse(input)
}

/// `2025-03-04 05:06:07`, as loggers write it and collectors do not.
pub(crate) fn spaced_iso(input: &str) -> Parsed<'_, Time> {
    match input.as_bytes().get("2025-03-04".len()) {
        Some(b' ') => iso(input),
        _ => Err(nom::Err::Error(())),
    }
}

/// `03/04/2025 05:06:07`, as the examples of Transformers log it.
fn american(input: &str) -> Parsed<'_, Time> {
    (
        digits(2),
        char('/'),
        digits(2),
        char('/'),
        digits(4),
        char(' '),
        clock,
    )
        .map_opt(|(month, _, day, _, year, _, seconds)| Time::new(Some(year), month, day, seconds))
        .parse(input)
}

/// `03-04 05:06:07`, as vLLM and MMEngine log it. In `10/10 0:00:01`, a bar has its count and its time so far.
fn month_and_day(input: &str) -> Parsed<'_, Time> {
    let clock = preceded(peek(digits(2)), clock);
    (digits(2), one_of("-/"), digits(2), char(' '), clock)
        .map_opt(|(month, _, day, _, seconds)| Time::new(None, month, day, seconds))
        .parse(input)
}

/// `731 10:00:00.123`: month × 100 + day, which newer versions of glog put the year before.
pub fn glog(input: &str) -> Parsed<'_, Time> {
    (u32, char(' '), clock)
        .map_opt(|(date, _, seconds)| {
            Time::new(Some(date / 10_000), date / 100 % 100, date % 100, seconds)
        })
        .parse(input)
}

/// `Apr 26 23:12:26`.
pub fn syslog(input: &str) -> Parsed<'_, Time> {
    month_day_and_clock
        .map_opt(|(month, day, seconds)| Time::new(None, month, day, seconds))
        .parse(input)
}

/// `Apr 26 23:12:26 2026`, with or without a zone before the year.
pub fn ctime(input: &str) -> Parsed<'_, Time> {
    let year = opt(preceded((char(' '), opt((alpha1, char(' ')))), digits(4)));
    (month_day_and_clock, year)
        .map_opt(|((month, day, seconds), year)| Time::new(year, month, day, seconds))
        .parse(input)
}

fn month_day_and_clock(input: &str) -> Parsed<'_, (u32, u32, u32)> {
    let month = take(3usize).map_opt(|name| MONTHS.iter().position(|month| *month == name));
    (month, space1, u32, char(' '), clock)
        .map(|(month, _, day, _, seconds)| (month as u32 + 1, day, seconds))
        .parse(input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bars_count_is_no_date() {
        assert_eq!(Time::find("Epoch 0/0 10/10 0:00:01 0:00:00 6.64it/s"), None);
    }

    #[test]
    fn every_loggers_time_is_found() {
        for (line, time) in [
            (
                "3: 2025-07-31 10:00:00,114 - root - INFO - x",
                "2025-07-31T10:00:00",
            ),
            (
                "START TIME: Thu Jul 31 10:00:00 UTC 2025",
                "2025-07-31T10:00:00",
            ),
            ("I20250731 10:00:00 77 train.py:1] x", "2025-07-31T10:00:00"),
            ("07/31/2025 10:00:00 - INFO - x", "2025-07-31T10:00:00"),
            ("[rank0]:[E731 10:00:00.5 Work.cpp:1] x", "--07-31T10:00:00"),
            ("INFO 07-31 10:00:00 [core.py:1] x", "--07-31T10:00:00"),
        ] {
            assert_eq!(Time::find(line).unwrap().to_string(), time, "{line}");
        }
        assert_eq!(
            Time::find(" 16%|#| 4066/25120 [3:02:58<15:47:25,  2.72s/it]"),
            None
        );
        assert_eq!(uptime("[ 8123.456789] NVRM: Xid"), Some(8123));
    }

    #[test]
    fn times_with_no_year_keep_their_order_at_new_year_and_in_february() {
        for pair in [
            ["1231 23:59:00", "101 00:01:00"],
            ["229 23:59:00", "301 00:01:00"],
            ["228 23:59:00", "301 00:01:00"],
        ] {
            let times = pair.map(|text| start(text, glog).unwrap());
            let reference = Time::reference(times.into_iter().rev()).unwrap();
            let [first, second] = times.map(|time| time.near(reference));
            assert_eq!(
                (first < second, second.seconds_after(first)),
                (true, 120),
                "{pair:?}"
            );
        }
        let [old, new] = ["1231 23:59:00", "101 00:01:00"].map(|text| start(text, glog).unwrap());
        assert_eq!(
            (new.seconds_after(old), old.seconds_after(new)),
            (120, -120)
        );
    }

    #[test]
    fn a_year_with_no_leap_day_does_not_place_one() {
        let [leap_day, next] = ["229 23:59:00", "301 00:01:00"].map(|it| start(it, glog).unwrap());
        let dated = Time::parse("2027-01-01 03:00:00").unwrap();
        let reference = Time::reference([dated, leap_day, next].into_iter()).unwrap();
        assert!(leap_day.near(reference) < next.near(reference));
    }
}
