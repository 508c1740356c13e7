//! Jobs of many ranks.

use std::{fmt::Write, process::Command};

use rayon::prelude::*;
use serde_json::{Value, json};
use triage_corpus::Corpus;
use triage_rules::Known;
use triage_scan::{Excerpt, Line, Scanner};

use crate::{
    cases::{self, Case},
    support::{BINARY, files, saved},
};

#[test]
fn thinning_out_the_start_up_changes_no_verdict() {
    let corpus = Corpus::built_in();
    let scanners = [u32::MAX, 1].map(|ranks| Scanner::new(&corpus).with_large_job(ranks));
    let judge = |excerpts: &[Excerpt]| {
        let report = triage_rules::diagnose(&corpus, excerpts, Known::default()).unwrap();
        let mut report = json!(report);
        if let Value::Object(verdict) = &mut report["verdict"] {
            verdict.remove("evidence");
        }
        ["status", "verdict", "attempts", "job"].map(|field| report[field].take())
    };
    let differs = |case: &Case| {
        let logs = files(case.folder.join("logs"));
        let [whole, thinned] = scanners.each_ref().map(|scanner| {
            let scan =
                |(name, text): &(String, Vec<u8>)| scanner.scan_text(name.clone(), &text[..]);
            logs.iter().map(scan).collect::<Vec<_>>()
        });
        (whole != thinned).then(|| (case.name.clone(), judge(&whole), judge(&thinned)))
    };
    let thinned: Vec<_> = cases::all().par_iter().filter_map(differs).collect();
    assert!(thinned.len() > 20, "only {} were thinned", thinned.len());
    let changed: Vec<_> = thinned.iter().filter(|(_, a, b)| a != b).collect();
    assert!(changed.is_empty(), "{}", json!(changed));
}

#[test]
fn a_back_trace_is_thinned_only_if_the_hosts_first_process_has_the_same() {
    let mut log = String::new();
    for (rank, outer) in [(0, "proxy.cc:750"), (1, "proxy.cc:750"), (2, "group.cc:64")] {
        let head = format!("a:7{rank}:7{rank} [{rank}]");
        _ = writeln!(
            log,
            "{head} NCCL INFO comm 0x10 rank {rank} nranks 1024 cudaDev {rank} busId {rank}000 - Init COMPLETE\n\
             {head} socket.cc:43 NCCL WARN Connection closed by remote peer b<5>\n\
             {head} NCCL INFO socket.cc:64 -> 6\n\
             {head} NCCL INFO {outer} -> 6"
        );
    }
    let excerpt = Scanner::new(&Corpus::built_in()).scan_text("a".into(), log.as_bytes());
    let frames = excerpt.lines.iter().filter(|it| it.text.ends_with("-> 6"));
    let numbers: Vec<_> = frames.map(|line| line.number).collect();
    assert_eq!(numbers, [3, 4, 7, 11, 12]);
}

#[test]
fn files_of_one_process_each_lose_only_what_their_hosts_first_says() {
    let corpus = Corpus::built_in();
    let scanner = Scanner::new(&corpus);
    let file = |(rank, (host, id, protocol))| {
        let head = format!("{host}:7{rank}:7{rank} [{rank}] NCCL INFO");
        let log = format!(
            "{head} NCCL_PROTO set by environment to {protocol}\n\
             {head} Using network IB\n\
             {head} comm 0x10 rank {rank} nranks 1024 cudaDev {rank} busId {rank}000 {id}- Init COMPLETE\n\
             {head} Connected all rings\n"
        );
        scanner.scan_text(String::new(), log.as_bytes())
    };
    let processes = [
        ("a", "commId 0x1 ", "LL"),
        ("a", "commId 0x1 ", "LL"),
        ("a", "commId 0x1 ", "Simple"),
        ("b", "commId 0x1 ", "LL"),
        ("a", "commId 0x2 ", "LL"),
        ("a", "", "LL"),
        ("a", "", "LL"),
    ];
    let files: Vec<_> = processes.into_iter().enumerate().map(file).collect();
    let repeated = triage_scan::repeated_lines(&files.iter().collect::<Vec<_>>());
    assert_eq!(repeated, [&[][..], &[1, 2], &[2], &[], &[], &[], &[]]);
}

#[test]
fn a_summary_that_comes_again_is_folded_by_whole_blocks() {
    let block = |rank: u32, pid: u32| {
        format!(
            "  host      : a\n  rank      : {rank} (local_rank: {rank})\n  exitcode  : 1 (pid: {pid})\n"
        )
    };
    let log = (block(0, 70) + &block(1, 71)).repeat(500) + &block(0, 72) + &block(1, 71);
    let corpus = Corpus::built_in();
    for size in [100, 1 << 20] {
        let scanner = Scanner::new(&corpus).with_chunk_size(size);
        let lines = scanner.scan_text("a".into(), log.as_bytes()).lines;
        assert_eq!(lines.len(), 3 * (41 + 41 + 1));
        let is_whole =
            |block: &[Line]| block[0].number % 3 == 1 && block[2].number == block[0].number + 2;
        assert!(lines.chunks(3).all(is_whole));
        assert_eq!(lines.iter().map(|line| line.count).sum::<u64>(), 3006);
        let last: String = lines[lines.len() - 6..]
            .iter()
            .map(|it| format!("{}\n", it.text))
            .collect();
        assert_eq!(last, block(0, 72) + &block(1, 71));
    }
}

#[test]
fn a_job_too_large_for_the_memory_limit_is_refused() {
    let triage_in_64_mb = |ranks: u32| {
        let mut log = String::new();
        for rank in 0..ranks {
            let (host, gpu) = (rank / 8, rank % 8);
            _ = writeln!(
                log,
                "h{host}:7{gpu}:7{gpu} [{gpu}] NCCL INFO comm 0x10 rank {rank} nranks {ranks} cudaDev {gpu} busId 1 - Init COMPLETE"
            );
        }
        let folder = saved(&Vec::from([("job.log".into(), log.into_bytes())]));
        let script = r#"ulimit -d 65536; exec "$0" --exit-zero --format json "$1""#;
        let mut command = Command::new("sh");
        command.args(["-c", script, BINARY]).arg(folder.path());
        command.env("RAYON_NUM_THREADS", "2").output().unwrap()
    };
    assert!(triage_in_64_mb(64).status.success());
    let refused = triage_in_64_mb(200_000);
    assert_eq!(refused.status.code(), Some(2));
    assert!(refused.stdout.is_empty());
    assert!(String::from_utf8_lossy(&refused.stderr).contains("need more memory"));
}
