//! Durations as the command line takes them.

use std::time::Duration;

use anyhow::ensure;
use jiff::SignedDuration;

/// As in `90s` or `2m`. A bare number is seconds.
pub fn parse(text: &str) -> anyhow::Result<Duration> {
    let seconds = if text.parse::<f64>().is_ok() { "s" } else { "" };
    let duration: SignedDuration = format!("{text}{seconds}").parse()?;
    ensure!(duration.is_positive(), "it must be above zero");
    Ok(duration.unsigned_abs())
}

pub fn under_a_day(text: &str) -> anyhow::Result<Duration> {
    let duration = parse(text)?;
    ensure!(duration.as_secs() < 24 * 60 * 60, "it must be under a day");
    Ok(duration)
}
