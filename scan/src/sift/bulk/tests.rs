use std::sync::LazyLock;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use triage_corpus::Corpus;

use super::{heads::MARKER, *};
use crate::{
    Scanner,
    sift::{Known, margin::Margin},
};

static CORPUS: LazyLock<Corpus> = LazyLock::new(Corpus::built_in);
static SCANNERS: LazyLock<[Scanner; 2]> = LazyLock::new(|| tuned_and_general(512 << 10));
/// Lines are remembered only in a log of several chunks.
static IN_CHUNKS: LazyLock<[Scanner; 2]> = LazyLock::new(|| tuned_and_general(300));
static IN_LONGER_CHUNKS: LazyLock<[Scanner; 2]> = LazyLock::new(|| tuned_and_general(3000));

fn tuned_and_general(chunk_size: usize) -> [Scanner<'static>; 2] {
    [true, false].map(|tuned| {
        let mut scanner = Scanner::new(&CORPUS).with_chunk_size(chunk_size);
        scanner.tuned = tuned;
        scanner
    })
}

fn both_ways_agree(log: &[u8], pairs: [&[Scanner; 2]; 2]) -> Result<(), TestCaseError> {
    for scanners in pairs {
        let [tuned, general] = scanners
            .each_ref()
            .map(|scanner| scanner.scan_text(String::new(), log));
        prop_assert_eq!(tuned, general, "{}", log.escape_ascii());
    }
    Ok(())
}

const CALL: &str = "AllReduce: opCount 1f sendbuff 0x7f3a0 recvbuff (nil) count 64 datatype 9 op 0 root 0 comm 0xa \
                    [nranks=8] stream 0x55d0";
const FRONTS: &[&str] = &[
    "",
    "",
    "",
    " 3: ",
    "[default1]:",
    "[1,2]<stdout>:",
    "gpu-7: ",
    "(Worker pid=12, ip=10.0.0.2) ",
    "2025-03-04T05:06:07.1Z stderr F ",
    "2025-03-04T05:06:59.9Z stderr F ",
    "2025-03-04T05:06:99.9Z stderr F ",
    "[2025-03-04 05:06:07] ",
    "[2025-03-04 05:06:18] ",
    "ERROR 07-31 10:00:00 ",
    "raise ",
    "[pod/",
    "\x1b[36m(Worker pid=12)\x1b[0m ",
    "\x1b]0;",
    "(",
    "{\"log\":\"",
    " 4%|█ | 2/9 ",
];
const HEADERS: &[&str] = &[
    "a:1:1 [0] ",
    "a:1:1 [0] ",
    "a:1:2 [0] ",
    "node-b:7:7 [1] ",
    "a:1:1 ",
    "[0] ",
    "",
];
const MESSAGES: &[&str] = &[
    CALL,
    CALL,
    CALL,
    "Reduce: opCount 3 sendbuff 0x7f3a00bc4800 recvbuff 0x7f3a00bc48000 count 1 datatype 0 op 0 root 3 comm 0xb \
     [nranks=4] stream 0x7f3a00bc4800",
    "Send: opCount 0 sendbuff (nil) recvbuff 0x1 count 1 datatype 0 op 77 root 3 comm 0xb [nranks=4] stream (nil)",
    "ReduceScatter: opCount 2 sendbuff 0x1 recvbuff 0x1 count 1844674407370955161 datatype 25 op 429496729 \
     root 214748364 comm 0xffffffffffffffff [nranks=104857] stream 0x1",
    "ncclCommInitRank comm 0xa rank 1 nranks 8 cudaDev 1 busId 27000 commId 0xf - Init START",
    "Channel 01/0 : 0[0] -> 8[0] [send] via NET/IB/1/GDRDMA",
    "Channel 02/0 : 0[0] -> 9[0] [send] via NET/IB/1/GDRDMA",
    "Channel 03/0 : 0[0] -> 9[0] [send] via NET/IB/1/GDRDMA/Shared ",
    "Channel 03/0 : 0[0] -> 9[0] [send] vi0 via NET/IB/2",
    "Connected to proxy localRank 2 -> connection 0x7fd770004c98",
    "NET/IB : No device found.",
    "NCCL_IB_DISABLE set by environment to 1.",
    "misc/socket.cc:64 -> 6",
    "Received and initiated operation=Init res=0",
    "Connected all rings",
    "Using network IB",
    "Bootstrap timings total 0.1",
    "NCCL version 2.27.3+cuda12.9",
    "comm 0xa rank 1 nRanks 8 nNodes 2 localRanks 4",
    "comm 0xa rank 1 nranks 8 cudaDev 1 busId 27000 - Abort COMPLETE",
    "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'",
    "NCCL_BUFFSIZE set to 8",
    // Each pair looks alike to the tuned path.
    "x rank 1 of 8 on a",
    "x r1nk 1 o2 8 on 3",
    "x [rank3]: y",
    "x [r3nk3]: y",
    "x exitcode  : -9 y",
    "x exitcode  : -0 y",
    "Channel 00 : 0[0] -> 1[1] via SHM",
    "Ch0nnel 00 : 0[0] -> 1[1] vi0 SHM",
    "",
];
const PATHS: &[&str] = &[
    "P2P/IPC",
    "P2P/CUMEM ",
    "P2P/IPC\r",
    "NET/IB/1",
    "NET/IB/2",
    "air",
];
const OTHER_LINES: &[&str] = &[
    "Last error:",
    "  File \"train.py\", line 3, in f",
    "step 5/2000",
    "Mine: x",
    "words",
    "KeyError: 1",
    "\r 4%| 2/9 [1.5it/s]\r 5%| 3/9 [1.5it/s]\rsaving",
    "a float and a train",
    "0 it/s",
    "7 it/s",
    "export NCCL_ALGO=Ring",
    "  1024  256   float     sum  -1  25.3 1.0 2.0 0 25.3 1.0 2.0 0",
    "",
];
const INSERTS: &[&str] = &[
    "9",
    "99",
    "F",
    "-",
    " ",
    "\t",
    "\r",
    "\n",
    "\0",
    "\x1b[0m",
    "\u{a0}",
    "]",
    " pid=3)",
    "\"}",
    " count 7",
    "[rank3]: KeyError: 'x'",
    "E0731 10:00:00.1 77 api.py:1] x",
    "b:2:2 [1] NCCL INFO ",
    " NCCL WARN ",
];

fn line() -> impl Strategy<Value = Vec<u8>> {
    let info = (select(FRONTS), select(HEADERS), select(MESSAGES))
        .prop_map(|(front, header, message)| [front, header, MARKER, message].concat());
    let whole = prop_oneof![3 => info, 2 => select(OTHER_LINES).prop_map(str::to_owned)];
    let edits = vec(
        (any::<prop::sample::Index>(), 0..3usize, select(INSERTS)),
        0..2,
    );
    (whole, edits, select(&["\n", "\n", "\n", "\r\n", ""][..])).prop_map(|(line, edits, end)| {
        let mut line = line.into_bytes();
        for (at, removed, insert) in edits {
            let at = at.index(line.len() + 1);
            line.splice(at..line.len().min(at + removed), insert.bytes());
        }
        [&line, end.as_bytes()].concat()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_tuned_path_agrees_with_the_grammar(lines in vec(line(), 1..12), repeats in 1..7usize) {
        // The tuned path reads whole blocks, so it leaves the last bytes of a chunk to the grammar.
        let log = [lines.concat().repeat(repeats), vec![b'\n'; 16]].concat();
        both_ways_agree(&log, [&SCANNERS, &IN_CHUNKS])?;
    }

    #[test]
    fn channels_that_are_only_counted_are_kept_as_if_parsed(
        lines in vec((select(&["", " 3: ", "\x1b[36m(Worker pid=12)\x1b[0m "][..]), 1..3u8, 0..99u8, select(PATHS)), 1..60),
        few in 1..8usize,
        order in vec((any::<prop::sample::Index>(), 0..32u8, prop_oneof![9 => Just(None), 1 => select(OTHER_LINES).prop_map(Some)]), 1..120),
    ) {
        let line = |lines: &[(&str, u8, u8, &str)], (index, channel, other): &(prop::sample::Index, u8, Option<&str>)| {
            let (front, pid, peer, path) = index.get(lines);
            let other = other.map_or(String::new(), |line| format!("{line}\n"));
            format!("{other}{front}a:{pid}:1 [0] {MARKER}Channel {channel:02}/0 : 0[0] -> {peer}[0] via {path}\n")
        };
        // Runs of lines that look alike come only where few differ.
        for lines in [&lines[..], &lines[..few.min(lines.len())]] {
            let log: String = order.iter().map(|it| line(lines, it)).collect();
            let [tuned, general] = SCANNERS.each_ref().map(|scanner| scanner.scan_text(String::new(), log.as_bytes()));
            prop_assert_eq!(tuned, general);
        }
    }
}

#[test]
fn lines_that_come_again_in_later_chunks_are_kept_alike() {
    let info = MESSAGES
        .iter()
        .map(|message| format!("a:1:1 [0] {MARKER}{message}\n"));
    let log = (OTHER_LINES.join("\n") + "\n" + &info.collect::<String>()).repeat(300);
    let plain = SCANNERS[1].scan_text(String::new(), log.as_bytes());
    for size in [1000, 10_000, 100_000] {
        let tuned = Scanner::new(&CORPUS).with_chunk_size(size);
        assert_eq!(tuned.scan_text(String::new(), log.as_bytes()), plain);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn lines_that_come_again_behind_a_collector_keep_their_own_times(
        lines in vec(line(), 1..5),
        (usual, odd) in (select(COLLECTORS), select(COLLECTORS)),
    ) {
        let lines = lines.concat();
        let stamp = |(number, line): (usize, &[u8])| {
            let front = if number % 23 == 22 { odd } else { usual };
            let time = format!("{}:{:02}", 10 + number / 60 % 50, number % 60);
            let front = front.replace('@', &time).replace('#', &(number * 7 % 120).to_string());
            [front.as_bytes(), line].concat()
        };
        let again = lines.split_inclusive(|byte| *byte == b'\n').cycle().take(250);
        let log: Vec<u8> = again.enumerate().flat_map(stamp).chain([b'\n'; 16]).collect();
        both_ways_agree(&log, [&IN_CHUNKS, &IN_LONGER_CHUNKS])?;
    }
}

/// `@` stands for minutes and seconds, and `#` for a number.
const COLLECTORS: &[&str] = &[
    "2026-03-04T05:@.#Z stderr F ",
    "2026-03-04T05:@.123456#Z ",
    "2026-03-04T05:@Z #: ",
    "[pod/a-job-with-a-rather-long-name-worker-7/main] 2026-03-04T05:@+01:00 ",
    "\x1b[36mtrainer-1 | \x1b[0m2026-03-04T05:@Z ",
    "Mar  4 05:@ login1 train.sh[42]: ",
    "Mar 04 05:@ ",
    "[rank#]: ",
];

#[test]
fn rows_past_the_limit_are_skipped_with_no_other_change() {
    let row = |n| match n % 10 {
        0 => format!(
            "#  Rank  0 Group  0 Pid {} on a device  0 [0x1b] H100\n",
            n % 30
        ),
        _ => format!("{n}  256   float     sum  -1  25.3 1.0 2.0 0\n"),
    };
    let log = (0..20_000).map(row).collect::<String>() + "KeyError: 1\n";
    let tuned = Scanner::new(&CORPUS).with_chunk_size(20_000);
    let [tuned, plain] =
        [&tuned, &SCANNERS[1]].map(|scanner| scanner.scan_text(String::new(), log.as_bytes()));
    assert!(tuned == plain && tuned.problem.is_some());
    let rows = tuned
        .readings
        .iter()
        .filter(|line| line.text.contains("float"));
    assert_eq!(rows.count(), 1 << 14);
}

#[test]
fn usual_lines_take_the_tuned_path() {
    let log = format!("b:2:2 [1] {MARKER}RAS thread started\n 3: a:1:1 [0] {MARKER}{CALL}\r\n");
    let (margin, known) = (&Margin::default(), &mut Known::new(&SCANNERS[0]));
    let mut sifter = Sifter::new(&SCANNERS[0], margin, known);
    assert_eq!(sifter.bulk(log.as_bytes(), 0, false), log.len());
    assert_eq!(
        UsualCall::parse(CALL.as_bytes(), None).map(|usual| usual.length),
        Some(CALL.len())
    );
}

#[test]
fn the_tuned_path_agrees_with_the_grammar_on_real_logs() {
    for log in ["node-a.log", "node-b.log"] {
        let log = std::fs::read(format!("../bench/subsys-all/{log}")).unwrap();
        let [tuned, general] = SCANNERS
            .each_ref()
            .map(|scanner| scanner.scan_text(String::new(), log.as_slice()));
        assert!(!tuned.calls.is_empty() && tuned == general);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn lines_that_differ_in_their_numbers_are_kept_as_the_grammar_keeps_them(
        lines in vec((select(STORM), vec(select(&b"0017"[..]), 16)), 1..150),
    ) {
        let fill = |(line, digits): &(&str, Vec<u8>)| {
            let mut digits = digits.iter().copied();
            let filled = line.bytes().map(|byte| if byte == b'#' { digits.next().unwrap() } else { byte });
            filled.chain([b'\n']).collect::<Vec<_>>()
        };
        let log: Vec<u8> = lines.iter().flat_map(fill).collect();
        both_ways_agree(&log, [&SCANNERS, &IN_CHUNKS])?;
    }
}

/// Each `#` stands for a digit.
const STORM: &[&str] = &[
    "[2026-03-04 05:06:##] a:1#:1 [0] net_ib.cc:212 NCCL WARN NET/IB : mlx5_#:1 Got async event : port error",
    "a:1#:1 [0] misc/socket.cc:43 NCCL WARN retry #[rank#]: KeyError: #",
    "[rank#]:[W304 05:0#:##.## socket.cpp:1] [c10d] The client socket has timed out after #ms",
    "[2026-03-04 05:06:##] slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-03-04T05:06:0# ***",
    "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-03-04T05:06:0# DUE TO TIME LIMIT ***",
    "a:1#:1 [0] NCCL INFO Channel 0#/0 : #[0] -> 8[0] [send] via NET/IB/#/GDRDMA",
    "a:1:1 [0] NCCL INFO Channel 0# : 0[0] -> 1[1] via nothing #",
    "2026-03-04T05:06:0#.#Z [rank#]:[W304 05:06:0#.## socket.cpp:1] [c10d] The client socket has timed out after #ms",
    "2026-03-04T05:06:0#Z slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-03-04T05:06:0# ***",
    "2026-03-04 05:06:0# the train of step#",
    "\x1b[3#m# it/s",
    "step #",
];
