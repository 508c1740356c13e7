//! What is no log is listed, what is damaged yields what it holds, and what is past a limit is refused.

use std::{os::unix::fs::symlink, process::Command, time::Duration};

use triage_scan::Scanner;

use super::*;

fn problems(report: &Value) -> Vec<String> {
    let problem = |item: &Value| {
        format!(
            "{}: {}",
            item["file"].as_str().unwrap().rsplit('/').next().unwrap(),
            item["reason"].as_str().unwrap()
        )
    };
    report["coverage"]["unreadable"]
        .as_array()
        .unwrap()
        .iter()
        .map(problem)
        .collect()
}

fn problem_with(content: Vec<u8>) -> String {
    problems(&report_on(&vec![("file".into(), content)])).concat()
}

#[test]
fn a_folder_may_hold_anything() {
    let noise: Vec<u8> = (0..9000u32)
        .map(|n| (n.wrapping_mul(0x9e37_79b9) >> 13) as u8)
        .collect();
    let mut files = example();
    files.extend([
        ("core.71".into(), [b"\x7fELF", &example()[0].1[..]].concat()),
        (
            "last.pt".into(),
            zip(&vec![("last/data.pkl".into(), noise.clone())]),
        ),
        (
            "model.safetensors".into(),
            b"\x10\0\0\0\0\0\0\0{\"w\":{}}".to_vec(),
        ),
        ("shard.bin".into(), noise),
    ]);
    let scratch = saved(&files);
    let logs = scratch.path().join("logs");
    assert!(
        Command::new("mkfifo")
            .arg(logs.join("fifo"))
            .status()
            .unwrap()
            .success()
    );
    for (target, link) in [
        (".", "loop"),
        ("self", "self"),
        ("node-b.log", "latest.log"),
    ] {
        symlink(target, logs.join(link)).unwrap();
    }
    let by_glob = fs::read_dir(&logs)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for paths in [
        vec![logs.clone()],
        by_glob.filter(|path| !path.ends_with("loop")).collect(),
    ] {
        let output = stdout(
            triage()
                .args(["--format", "json"])
                .args(&paths)
                .timeout(Duration::from_secs(60)),
        );
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!(gist(&report), gist(&report_on(&example())));
        assert_eq!(report["coverage"]["files"], 2);
        assert_eq!(
            problems(&report).len(),
            6 + usize::from(paths.len() == 1),
            "{:?}",
            problems(&report)
        );
    }
}

#[test]
fn a_cut_bundle_yields_what_it_holds() {
    let mut files = example();
    files.push((
        "z.log".into(),
        (0..40_000)
            .flat_map(|n| format!("{}\n", n * 7919 % 65_521).into_bytes())
            .collect(),
    ));
    for (name, mut bundle) in [
        ("a.tar", tar(&files)),
        ("a.tgz", gzip(&tar(&files))),
        ("a.zip", zip(&files)),
    ] {
        bundle.truncate(bundle.len() * 3 / 4);
        let report = report_on(&vec![(name.into(), bundle)]);
        assert_eq!(gist(&report), gist(&report_on(&example())), "{name}");
        assert!(
            problems(&report)
                .iter()
                .any(|problem| problem.contains("z.log: read only in part")),
            "{name}"
        );
    }
}

#[test]
fn a_long_line_is_cut_and_the_rest_is_read() {
    let mut files = example();
    files[1]
        .1
        .splice(..0, [vec![b'x'; 5 << 20], vec![b'\n']].concat());
    let (report, clean) = (report_on(&files), report_on(&example()));
    let line = |report: &Value| report["verdict"]["evidence"][0]["line"].as_u64().unwrap();
    assert_eq!(
        (gist(&report), line(&report)),
        (gist(&clean), line(&clean) + 1)
    );
    assert_eq!(
        problems(&report),
        ["node-b.log: a line longer than 4 MiB was cut"]
    );
    let scan = |size| {
        Scanner::new(&CORPUS)
            .with_chunk_size(size)
            .scan_text(String::new(), files[1].1.as_slice())
    };
    assert_eq!(scan(1000), scan(usize::MAX));
}

#[test]
fn a_flood_of_warnings_leaves_the_last_ones() {
    let word = |n: u32| {
        n.to_string()
            .bytes()
            .map(|digit| char::from(digit + b'a' - b'0'))
            .collect::<String>()
    };
    let text: String = (0..6000)
        .map(|n| format!("a:1:1 [0] x.cc:1 NCCL WARN {}\n", word(n)))
        .collect();
    let scan = |size| {
        Scanner::new(&CORPUS)
            .with_chunk_size(size)
            .scan_text(String::new(), text.as_bytes())
    };
    let excerpt = scan(5000);
    assert!(excerpt.lines.len() < 2300, "{}", excerpt.lines.len());
    assert_eq!(
        excerpt.lines.iter().map(|line| line.count).sum::<u64>(),
        6000
    );
    assert_eq!(excerpt.lines.last().unwrap().number, 6000);
    assert_eq!(excerpt, scan(usize::MAX));
}

#[test]
fn limits_are_named() {
    let layers = (0..20).fold(b"text".to_vec(), |bytes, _| gzip(&bytes));
    assert_eq!(problem_with(layers), "file: packed in more than 8 layers");
    let one_entry_again = [
        b"\x80\x02]q\0(}q\x01X\x0e\0\0\0profiling_nameX\x06\0\0\0framess",
        &b"h\x01".repeat(300_000)[..],
        b"e.",
    ];
    assert_eq!(
        problem_with(one_entry_again.concat()),
        "file: a dump may hold at most 250000 entries"
    );
    let call = b"\x80\x02X\x07\0\0\0entriescos\nsystem\nX\x02\0\0\0id\x85R.";
    assert!(problem_with(call.to_vec()).contains("more than plain data"));
    let deep = format!("{{\"entries\":{}", "[".repeat(100_000));
    assert_eq!(
        problem_with(deep.into_bytes()),
        "file: the JSON is nested more than 128 deep"
    );
    assert!(
        problem_with(
            "a log\n"
                .encode_utf16()
                .cycle()
                .take(99)
                .flat_map(u16::to_le_bytes)
                .collect()
        )
        .contains("UTF-16")
    );
}

#[test]
fn a_log_that_starts_with_settings_in_braces_is_no_dump() {
    let mut files = example();
    files[1].1.splice(..0, *b"{\"frames\": 16}\n");
    assert_eq!(gist(&report_on(&files)), gist(&report_on(&example())));
}

/// A pipe holds the reader back until the file has changed.
#[test]
fn a_file_that_changes_size_is_marked() {
    for (size, growing, problem) in [(1 << 20, true, false), (10, false, true)] {
        let scratch = saved(&example());
        let log = scratch.path().join("logs/node-a.log");
        let (pipe, mut writer) = std::io::pipe().unwrap();
        let paths = [
            log.clone(),
            format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&pipe)).into(),
        ];
        let changer = std::thread::spawn(move || {
            // More than a pipe holds, so this returns only once the reading has begun.
            writer.write_all(&vec![b'\n'; 2 << 20]).unwrap();
            fs::File::options()
                .write(true)
                .open(log)
                .unwrap()
                .set_len(size)
                .unwrap();
        });
        let excerpts = triage_input::read(&CORPUS, &paths);
        changer.join().unwrap();
        let excerpt = excerpts
            .iter()
            .find(|excerpt| excerpt.path.ends_with("node-a.log"))
            .unwrap();
        assert_eq!(
            (excerpt.growing, excerpt.problem.is_some()),
            (growing, problem)
        );
    }
}
