//! Tells what a file is from its first bytes. Names say little: logs have any extension, or none.

use encoding_rs::UTF_8;
use triage_parser::plain;
use triage_scan::Scanner;

use crate::{digest, paste};

/// How many bytes [`Kind::of`] wants to see.
pub(crate) const HEAD: usize = 8 << 10;

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    Gzip,
    Zstd,
    Xz,
    Tar,
    Zip,
    /// Text that starts with a byte order mark.
    Marked,
    Digest,
    Dump,
    Text,
    Paste,
    /// It quotes logs, which would count twice or belong to an earlier run.
    OwnReport,
    Other(&'static str),
}

const CHECKPOINT: &str = "a checkpoint or other saved data, not a log";

impl Kind {
    pub(crate) fn of(head: &[u8]) -> Self {
        match head {
            _ if head.get(257..262) == Some(b"ustar") && head[..257].contains(&0) => Self::Tar,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [b'P', b'K', 3, 4, ..] if is_zip_of_tensors(head) => Self::Other(CHECKPOINT),
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Self::Marked,
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
            | [b'7', b'z', 0xbc, 0xaf, ..]
            | [0x04, 0x22, 0x4d, 0x18, ..]
            | [b'R', b'a', b'r', b'!', 0x1a, ..] => {
                Self::Other("packed with bzip2, 7z, lz4 or rar: unpack it first")
            }
            [0x7f, b'E', b'L', b'F', ..] => Self::Other("a core file or a program, not a log"),
            _ if head.starts_with(digest::START) => Self::Digest,
            _ if is_own_report(
                &UTF_8
                    .decode_without_bom_handling(&head[..head.len().min(2048)])
                    .0,
            ) =>
            {
                Self::OwnReport
            }
            _ if Scanner::reads_whole(head) => Self::Dump,
            // Pickles, NumPy, HDF5, GGUF and safetensors.
            [0x80, 2..=5, ..]
            | [0x93, b'N', b'U', b'M', b'P', b'Y', ..]
            | [0x89, b'H', b'D', b'F', ..]
            | [b'G', b'G', b'U', b'F', 1..=9, ..]
            | [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => Self::Other(CHECKPOINT),
            _ if is_binary(head) => Self::Other("binary data, or UTF-16 without a byte order mark"),
            _ if paste::may_start(head) => Self::Paste,
            _ => Self::Text,
        }
    }
}

/// `torch.save` and `numpy.savez` write zip files.
fn is_zip_of_tensors(head: &[u8]) -> bool {
    let name = || {
        head.get(30..)?
            .get(..u16::from_le_bytes([head[26], head[27]]).into())
    };
    name().is_some_and(|name| name.ends_with(b"/data.pkl") || name.ends_with(b".npy"))
}

/// Logs have stray bytes, and long runs of NULs where a crash or a rotation left a hole.
fn is_binary(head: &[u8]) -> bool {
    const BLOCK: usize = 192;
    let is_odd = |(before, byte): (&u8, &u8)| {
        (*byte == 0) & (*before != 0) | matches!(byte, 1..=6 | 0x10..=0x1a | 0x1c..=0x1f)
    };
    // A sum of bytes is done a vector at a time.
    let count = |(befores, bytes): (&[u8], &[u8])| {
        let odd = befores.iter().zip(bytes).map(|pair| u8::from(is_odd(pair)));
        usize::from(odd.sum::<u8>())
    };
    let blocks = head
        .chunks(BLOCK)
        .zip(head.get(1..).unwrap_or_default().chunks(BLOCK));
    blocks.map(count).sum::<usize>() > 4 + head.len() / 50
}

/// By the start of each format that `--format` offers.
fn is_own_report(head: &str) -> bool {
    let head = plain(head);
    let mut lines = head.lines();
    let (first, second) = (
        lines.next().unwrap_or_default(),
        lines.next().unwrap_or_default(),
    );
    let starts = |labels: &[&str]| labels.iter().any(|label| first.starts_with(label));
    let counts_files = second.starts_with("  ")
        && second
            .trim_start()
            .starts_with(|c: char| c.is_ascii_digit());
    let overview = || {
        let tally = first.trim_start_matches("### ").split_once(" jobs: ");
        let is_number = |word: &str| word.parse::<u32>().is_ok();
        let is_count = |part: &str| {
            let statuses = ["failed", "hung", "degraded", "healthy", "inconclusive"];
            part.split_once(' ')
                .is_some_and(|(jobs, status)| is_number(jobs) && statuses.contains(&status))
        };
        tally.is_some_and(|(jobs, counts)| is_number(jobs) && counts.split(", ").all(is_count))
    };
    let text = || {
        starts(&[
            "error[",
            "hang[",
            "degraded[",
            "healthy: ",
            "healthy so far: ",
            "inconclusive: ",
        ]) && counts_files
    };
    // A bug report may have such a heading too, above a paste.
    let markdown = || {
        starts(&["### Failed: ", "### Hung: ", "### Degraded: "])
            && head.contains(" confidence. Action: `")
            || starts(&[
                "### Healthy: no failure in ",
                "### Healthy: the job finished",
                "### Healthy: no error, and ",
                "### Inconclusive: nothing ",
            ])
    };
    let json = || {
        let tight: String = head.split_whitespace().take(8).collect();
        tight.starts_with("{\"schema\":")
            && tight.contains(",\"status\":")
            && tight.contains(",\"job\":")
            || tight.starts_with("{\"incident\":{") && head.contains("\"added_by\":")
    };
    let junit = || starts(&["<?xml"]) && second.contains(" name=\"nccl-triage\"");
    let title = |status: &&str| head.contains(&format!("<title>{status}: "));
    let html = || {
        starts(&["<!DOCTYPE html>"])
            && [
                "Failed",
                "Hung",
                "Degraded",
                "Healthy",
                "Inconclusive",
                "Overview",
            ]
            .iter()
            .any(title)
    };
    let github = || first.starts_with("::") && first.contains(" title=nccl-triage");
    overview() || text() || markdown() || json() || junit() || html() || github()
}
