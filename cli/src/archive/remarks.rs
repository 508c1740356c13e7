//! What the archive adds to a plain triage.

use std::{
    env,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use triage_archive::{Archive, Memory};
use triage_report::{Report, shorten};

use super::{dates, warn};

/// A file server that is down never answers.
const DEADLINE: Duration = Duration::from_secs(3);

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);

/// What the archive remembers of failures like this one, as rows for the text report.
pub fn remarks(folder: Option<&Path>, report: &Report) -> Vec<(String, String)> {
    let Some(archive) = Archive::at(folder)
        .ok()
        .filter(|_| report.verdict.is_some())
    else {
        return Vec::new();
    };
    let ((sender, receiver), report) = (mpsc::channel(), report.clone());
    let memory = thread::Builder::new()
        .spawn(move || sender.send(recall(&archive, &report)).is_ok())
        .context("no thread could be started")
        .and_then(|_| {
            receiver
                .recv_timeout(DEADLINE)
                .map_err(|_| anyhow!("it did not answer in time"))?
        });
    match memory {
        Ok(memory) => sentences(&memory)
            .into_iter()
            .map(|text| ("archive".to_owned(), text))
            .collect(),
        Err(error) => {
            warn(&format!("the archive was not consulted: {error:#}"));
            Vec::new()
        }
    }
}

fn recall(archive: &Archive, report: &Report) -> anyhow::Result<Memory> {
    if !archive.exists() {
        return Ok(Memory::default());
    }
    let recall = archive.recall(report)?;
    if recall.wants_indexing {
        let _ = index_in_background(archive);
    }
    recall.memory.context(
        "its index is not ready; `nccl-triage archive reindex --changes-only` waits for it",
    )
}

/// The process outlives this one, and holds none of its pipes open.
fn index_in_background(archive: &Archive) -> std::io::Result<()> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["archive", "reindex", "--changes-only"])
        .env("NCCL_TRIAGE_ARCHIVE", archive.root());
    command.env("RAYON_NUM_THREADS", "2").process_group(0);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map(drop)
}

/// How often, and when last.
fn tally(times: usize, last: Timestamp) -> String {
    format!(
        "{}, {}on {}",
        how_often(times),
        if times > 1 { "last " } else { "" },
        dates::day(last)
    )
}

fn how_often(times: usize) -> String {
    match times {
        1 => "once".to_owned(),
        2 => "twice".to_owned(),
        _ => format!("{times} times"),
    }
}

fn sentences(memory: &Memory) -> Vec<String> {
    let seen = memory.seen.as_ref().map(|(times, last)| {
        let outcome = match memory
            .fixed
            .as_ref()
            .and_then(|fixed| Some((fixed.id, fixed.fixed_by.as_ref()?)))
        {
            Some((id, note)) => {
                format!(
                    "fixed by: {} (incident {id})",
                    shorten(&note.split_whitespace().join(" "), 200)
                )
            }
            None => format!("no fix is noted (incident {})", last.id),
        };
        format!("Seen {}; {outcome}", tally(*times, last.time))
    });
    // A host that was at fault once, in the one incident just mentioned, is no news.
    let is_news = |times: &[Timestamp]| !matches!((times, &memory.seen), ([only], Some((_, last))) if only.as_second() == last.time.as_second());
    let culprits = memory.culprits.iter().filter(|(_, times)| is_news(times));
    let culprits = culprits
        .sorted_by_key(|(_, times)| std::cmp::Reverse(times.len()))
        .filter_map(|(host, times)| {
            let recent = times
                .iter()
                .filter(|time| Timestamp::now().duration_since(**time) < WEEK)
                .count();
            let record = match recent {
                0 => tally(times.len(), *times.last()?),
                _ if recent == times.len() => format!("{} this week", how_often(recent)),
                _ => format!(
                    "{} this week, and {} in all",
                    how_often(recent),
                    how_often(times.len())
                ),
            };
            Some(format!("{host} was the culprit {record}"))
        });
    seen.into_iter().chain(culprits.take(2)).collect()
}
