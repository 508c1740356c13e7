//! A job gets the same verdict however its logs were saved.

use serde_json::json;

use super::*;
use crate::support::report;

/// Jobs whose verdicts rest on different things: silence, counted calls, tracebacks, a launcher's lines and dumps.
const JOBS: [&str; 6] = [
    "exception-on-one-rank",
    "healthy",
    "killed-rank",
    "mismatch-in-coll-lines",
    "port-down",
    "size-mismatch-in-dumps",
];

fn check(form: &str, rewrite: impl Fn(&str) -> Vec<u8>) {
    static CLEAN: LazyLock<Vec<(Files, Value)>> = LazyLock::new(|| {
        let jobs = JOBS.iter().map(|job| files(crate::support::typical(job)));
        jobs.map(|files| (files.clone(), gist(&report_on(&files))))
            .collect()
    });
    for ((files, clean), job) in CLEAN.iter().zip(JOBS) {
        let rewritten = files
            .iter()
            .map(|(name, content)| match str::from_utf8(content) {
                Ok(text) if !text.starts_with('{') => (name.clone(), rewrite(text)),
                _ => (name.clone(), content.clone()),
            });
        assert_eq!(
            gist(&report_on(&rewritten.collect())),
            *clean,
            "{job} as {form}"
        );
    }
}

fn check_lines(form: &str, rewrite: impl Fn(&str) -> String) {
    check(form, |text| {
        text.lines()
            .map(|line| rewrite(line) + "\n")
            .collect::<String>()
            .into_bytes()
    });
}

#[test]
fn behind_the_prefixes_of_collectors() {
    for prefix in [
        "Mar 04 05:06:07 login1 train.sh[4242]: ",
        "2025-03-04T05:06:07.123456789Z stderr F ",
        "2025-03-04T05:06:07.1234567Z ##[error]",
        "gpu-tests (3.11)\tRun training\t2025-03-04T05:06:07.1234567Z ",
        "2025-03-04T05:06:07.123456Z 01E ",
        "[2025-03-04T05:06:07.123Z] ",
        "\x1b_bk;t=1741064767123\x07",
        "2025-03-04T05:06:07.123000+00:00 train/default/0a1b2c3d ",
        "\x1b[36mtrainer-1  | \x1b[0m",
        "E       ",
        "> >     ",
        "[pod/launcher-x7k2p/main] ",
        "[05:06:07]W:\t [Step 2/3] ",
        "INFO     runner:test_train.py:42 ",
        "[INFO] ",
        "[2025-03-04T05:06:07Z] [INFO] ",
        "INFO 03-04 05:06:07 [run.py:42] ",
        "2025-03-04 05:06:07,123 - launcher - INFO - ",
    ] {
        check_lines(prefix, |line| format!("{prefix}{line}"));
    }
}

#[test]
fn a_collector_in_another_time_zone_changes_no_silence() {
    let timeline = |collector: fn(u32) -> String| {
        let step = |minute| {
            format!("2026-05-12 18:{minute}:00,114 - root - INFO - Step: {minute} | Loss: 6.0")
        };
        let mut lines: Vec<_> = (10..30).map(|minute| (minute, step(minute))).collect();
        lines.push((45, "[rank0]:[E512 18:45:00.1 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn=4, NumelOut=4, Timeout(ms)=600000) ran for 600001 milliseconds before timing out.".into()));
        let collected = |(minute, line)| format!("{}{line}\n", collector(minute));
        let log: String = lines.into_iter().map(collected).collect();
        report_on(&vec![("job.log".into(), log.into())])["timeline"].clone()
    };
    let bare = timeline(|_| String::new());
    assert_eq!(bare["silent_seconds"], 16 * 60);
    let live = timeline(|minute| format!("2026-05-12T10:{minute}:01.5Z stderr F "));
    assert_eq!(live["silent_seconds"], 16 * 60);
    assert_eq!(live["failed_at"], "2026-05-12T10:45:00");
    assert_eq!(timeline(|_| "2026-05-14T03:07:00.1234567Z ".into()), bare);
}

#[test]
fn a_time_limit_is_no_hang_where_the_host_s_zone_is_not_the_job_s() {
    let step = |minute| {
        format!(
            "2026-03-04T15:{}:00+05:30 2026-03-04 10:{minute}:00,114 - root - INFO - Step: {minute} | Loss: 6.0\n",
            minute + 30
        )
    };
    let log = (10..29).map(step).collect::<String>()
        + "2026-03-04T15:59:00+05:30 slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-03-04T15:59:00 DUE TO TIME LIMIT ***\n";
    let report = report_on(&vec![("job.log".into(), log.into())]);
    assert_eq!(report["verdict"]["cause"], "job.time-limit");
    assert_eq!(report["timeline"]["silent_seconds"], 60);
}

#[test]
fn logs_that_were_printed_together_stay_one_job() {
    let logs = [
        (
            "slurm-5208.out",
            "START TIME: Tue May 12 10:00:04 UTC 2026\nslurmstepd: error: *** JOB 5208 ON a CANCELLED AT 2026-05-12T10:16:11 DUE TO TIME LIMIT ***",
        ),
        (
            "train.log",
            "2026-05-12 10:05:00,114 - root - INFO - Step: 100 | Loss: 6.0\n2026-05-12 10:15:00,114 - root - INFO - Step: 200 | Loss: 5.8",
        ),
    ];
    let report_behind = |front: &str| {
        let stamped = |log: &str| {
            log.lines()
                .map(|line| format!("{front}{line}\n"))
                .collect::<String>()
        };
        let files = logs
            .map(|(name, log)| (name.into(), stamped(log).into()))
            .to_vec();
        let report = report([saved(&files).path()]);
        (report["overview"].clone(), report["timeline"].clone())
    };
    assert_eq!(
        report_behind("2026-05-20T03:07:00.1234567Z "),
        report_behind("")
    );
}

#[test]
fn a_journal_s_xid_explains_a_job_in_another_zone() {
    let log = "Mar 04 10:31:00 gpu-1 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1234, name=python, GPU has fallen off the bus.\n\
        Mar 04 10:41:00 gpu-1 train.sh[42]: [rank0]:[E304 18:41:00.1 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn=4, NumelOut=4, Timeout(ms)=600000) ran for 600001 milliseconds before timing out.\n";
    let report = report_on(&vec![("journal.log".into(), log.into())]);
    assert_eq!(report["verdict"]["cause"], "gpu.hardware");
}

#[test]
fn an_old_xid_stays_old_when_a_ci_step_prints_the_logs() {
    let stamped = |line: &str| format!("2026-03-04T10:17:00.1234567Z {line}\n");
    let timeout = stamped(
        "[rank0]:[E304 10:10:00.1 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn=4, NumelOut=4, Timeout(ms)=600000) ran for 600001 milliseconds before timing out.",
    );
    let xid = "NVRM: Xid (PCI:0000:18:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.";
    let dated = format!("2026-01-10T03:00:00,123456+00:00 {xid}\n");
    let printed =
        stamped(&format!("[ 8123.456789] {xid}")) + &stamped("[9100200.100000] eth0: renamed");
    for dmesg in [dated, printed.replace("T10:17", "T10:11"), printed] {
        let files = vec![
            ("a.log".into(), timeout.clone().into()),
            ("a.dmesg".into(), dmesg.into()),
        ];
        assert_eq!(report_on(&files)["verdict"]["cause"], "collective.timeout");
    }
}

#[test]
fn behind_prefixes_that_nobody_has_seen() {
    for prefix in [
        "<<job 77/1>> ",
        "acme|2025.03.04|w3|",
        "job 77: ",
        "1741064767123,",
        "relay says ",
    ] {
        check_lines(prefix, |line| format!("{prefix}{line}"));
    }
}

#[test]
fn with_colour_inside_words() {
    check("colour", |text| {
        text.replace('e', "\x1b[1me\x1b[0m").into_bytes()
    });
}

#[test]
fn joined_into_one_file() {
    for job in [
        "exception-on-one-rank",
        "healthy-after-restart",
        "management-nic",
    ] {
        let files = files(crate::support::typical(job));
        let joined = vec![(
            "all".to_owned(),
            files
                .iter()
                .flat_map(|(_, content)| content.clone())
                .collect(),
        )];
        let outcome = |report: Value| {
            (
                report["verdict"]["cause"].clone(),
                report["attempts"].as_array().unwrap().len(),
            )
        };
        assert_eq!(
            outcome(report_on(&joined)),
            outcome(report_on(&files)),
            "{job}"
        );
    }
}

#[test]
fn in_tars_that_follow_one_another() {
    let tars = example()
        .into_iter()
        .flat_map(|file| gzip(&tar(&vec![file])))
        .collect();
    assert_eq!(
        gist(&report_on(&vec![("all.tgz".into(), tars)])),
        gist(&report_on(&example()))
    );
}

#[test]
fn dumps_may_be_renamed_but_need_their_ranks() {
    let files = files("tests/cases/typical/missing-rank-across-groups/logs");
    let renamed = |rename: fn(&str) -> String| {
        let name = |name: &str| {
            if name.starts_with("fr/") {
                rename(name)
            } else {
                name.to_owned()
            }
        };
        report_on(
            &files
                .iter()
                .map(|(old, content)| (name(old), content.clone()))
                .collect(),
        )
    };
    assert_eq!(
        gist(&renamed(|name| format!("{name}_job4411.pkl"))),
        gist(&report_on(&files))
    );
    let report = renamed(|name| name.replace("rank_", "trace_77"));
    assert!(
        report["coverage"]["unreadable"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("must end in its rank")
    );
}

#[test]
fn a_report_at_the_end_of_a_log_is_not_evidence() {
    let mut files = files("tests/cases/typical/healthy/logs");
    let report = stdout(triage().arg(root().join("tests/cases/typical/port-down/logs")));
    files[0].1.extend(report.bytes());
    assert_eq!(report_on(&files)["status"], "healthy");
}

#[test]
fn the_output_of_a_job_killed_for_a_stall_still_shows_its_hang() {
    let log: Vec<u8> = files("tests/cases/typical/ranks-never-started/logs")
        .into_iter()
        .flat_map(|(_, content)| content)
        .collect();
    let scratch = saved(&vec![("in".into(), log.clone())]);
    let run = [
        "run",
        "--no-env",
        "--stall",
        "1s",
        "--kill-on-stall",
        "--",
        "sh",
        "-c",
        "cat logs/in; sleep 60",
    ];
    let output = triage()
        .current_dir(scratch.path())
        .args(run)
        .output()
        .unwrap();
    let both_streams = [&log, &output.stderr[..], &output.stdout[log.len()..]].concat();
    assert_eq!(
        gist(&report_on(&vec![("out".into(), both_streams)])),
        gist(&report_on(&vec![("in".into(), log)]))
    );
}

#[test]
fn in_json_records() {
    for key in ["log", "MESSAGE", "message", "textPayload"] {
        check_lines(key, |line| {
            json!({"host": "collector-1", "level": "info", key: line}).to_string()
        });
    }
}

#[test]
fn as_log_stores_export_them() {
    let quoted = |text: &str| json!(text).to_string();
    let cell = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    type Quote<'a> = &'a dyn Fn(&str) -> String;
    let forms: [(&str, &str, Quote); 6] = [
        ("", r#"{"_source":{"ts":"TIME","content":TEXT}}"#, &quoted),
        ("", "ts=TIME level=info msg=TEXT stream=stderr", &quoted),
        ("time,message\n", "TIME,TEXT", &quoted),
        ("time,message,stream\n", "TIME,TEXT,stderr", &cell),
        ("", "TIME,TEXT", &|text| cell(&text.replace('\n', r"\n"))),
        ("", "TIME\tTEXT", &|text| text.replace('\n', r"\n")),
    ];
    for (header, form, field) in forms {
        check(form, |text| {
            let form = form.replace("TIME", "2025-03-04T05:06:07Z") + "\n";
            let lines: Vec<_> = text.lines().collect();
            let records = lines
                .chunks(5)
                .map(|lines| form.replace("TEXT", &field(&lines.join("\n"))));
            (header.to_owned() + &records.collect::<String>()).into_bytes()
        });
    }
}

#[test]
fn as_grep_prints_them() {
    for file in ["", "logs/job.log:"] {
        check("grep -n", |text| {
            let numbered = (1..)
                .zip(text.lines())
                .map(|(number, line)| format!("{file}{number}:{line}\n"));
            numbered.collect::<String>().into_bytes()
        });
    }
}

#[test]
fn the_data_that_a_job_prints_is_no_error() {
    let mut files = files(crate::support::typical("healthy"));
    let reply = "Traceback (most recent call last):\n  File \"a.py\", line 1\nRuntimeError: CUDA out of memory.";
    let samples = format!(
        "{}\n{}\n",
        json!({ "text": reply }),
        json!({"prompt": "Why not?", "reply": reply})
    );
    files[0].1.extend(samples.bytes());
    files.push(("samples.jsonl".into(), samples.into_bytes()));
    assert_eq!(report_on(&files)["status"], "healthy");
}

#[test]
fn a_hang_in_a_fence_is_not_ended_by_the_words_after_it() {
    let log = "a:1:1 [0] NCCL INFO ncclCommInitRank comm 0x1 rank 0 nranks 2 cudaDev 0 busId 1000 commId 0x2 - Init START";
    let paste = format!("It hangs:\n\n```text\n{log}\n```\n\nAny idea?\nThanks\n");
    assert_eq!(
        report_on(&vec![("paste".into(), paste.into_bytes())])["status"],
        "hung"
    );
}

#[test]
fn in_other_encodings() {
    check("CRLF", |text| text.replace('\n', "\r\n").into_bytes());
    check("CR", |text| text.replace('\n', "\r").into_bytes());
    check("UTF-16", |text| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect()
    });
    check("zstd", |text| zstd::encode_all(text.as_bytes(), 1).unwrap());
    check("two gzip members", |text| {
        text.as_bytes()
            .chunks(text.len() / 2 + 1)
            .flat_map(gzip)
            .collect()
    });
}

#[test]
fn evidence_is_cited_through_nested_bundles() {
    let inner = vec![("./a.zip".to_owned(), zip(&example()))];
    let report = report_on(&vec![(
        "b.zip".into(),
        zip(&vec![("c.tgz".into(), gzip(&tar(&inner)))]),
    )]);
    let clean = report_on(&example());
    let (evidence, clean_evidence) = (
        &report["verdict"]["evidence"][0],
        &clean["verdict"]["evidence"][0],
    );
    assert_eq!(gist(&report), gist(&clean));
    assert!(
        evidence["file"]
            .as_str()
            .unwrap()
            .ends_with("/logs/b.zip!c.tgz!a.zip!node-b.log"),
        "{evidence}"
    );
    assert_eq!(evidence["line"], clean_evidence["line"]);
}

#[test]
fn bundles_come_through_a_pipe() {
    for bundle in [
        zip(&example()),
        fs::read(root().join("tests/input/example.tar.xz")).unwrap(),
    ] {
        assert!(stdout(triage().write_stdin(bundle)).starts_with("error[net.wrong-interface]"));
    }
}

#[test]
fn our_own_reports_are_not_read_back() {
    let scratch = saved(&example());
    let logs = scratch.path().join("logs");
    let before = report([&logs]);
    let usage =
        String::from_utf8(triage().args(["--format", "?"]).output().unwrap().stderr).unwrap();
    let formats = usage
        .split_once("[possible values: ")
        .unwrap()
        .1
        .split_once(']')
        .unwrap()
        .0;
    // A list of hosts quotes no log.
    for format in formats.split(", ").filter(|format| *format != "exclude") {
        triage()
            .args(["--format", format, "-o"])
            .arg(logs.join(format))
            .arg(&logs)
            .assert()
            .code(1);
    }
    let hidden = vec![(
        format!("job/{}.txt", triage_input::REPORT_PREFIX),
        b"KeyError: 'x'\n".to_vec(),
    )];
    fs::write(logs.join("old.tar"), tar(&hidden)).unwrap();
    fs::write(logs.join(triage_input::REPORT_PREFIX), &hidden[0].1).unwrap();
    assert_eq!(report([&logs]), before);
}
