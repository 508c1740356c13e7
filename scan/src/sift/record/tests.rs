use super::*;

const NCCL: &str = "node-b:7:7 [0] NCCL INFO Connected all rings";
const TIME: &str = "2026-03-04T10:00:00Z";

fn unwrapped(records: &Records, raw: &str) -> String {
    String::from_utf8(records.unwrapped(raw.as_bytes()).into()).unwrap()
}

/// The text of each line of a file.
fn exported(lines: &[&str]) -> Vec<String> {
    let bytes: Vec<_> = lines.iter().map(|line| line.as_bytes()).collect();
    let records = Records::learn(&bytes, &bytes);
    lines.iter().map(|line| unwrapped(&records, line)).collect()
}

#[test]
fn records_yield_their_text() {
    for (raw, text) in [
        (r#"{"stream":"stderr","log":"a \u003c1\u003e\n"}"#, "a <1>"),
        (r#"{"_HOSTNAME":"box","MESSAGE":[104,105]}"#, "hi"),
        (r#"{"severity":"INFO","jsonPayload":{"message":"x"}}"#, "x"),
        (r#"      "message": "File \"a.py\"","#, "File \"a.py\""),
        (
            r#"{"level":"warning","msg":"retrying"}"#,
            "[WARNING] retrying",
        ),
        (r#"3: {"msg":"a\nb"}"#, "3: a\n3: b"),
        (
            "2025-03-04T05:06:07+00:00\tdocker.train\t{\"log\":\"a\"}",
            "a",
        ),
        (
            r#"HTTPError: {"message":"x"}"#,
            r#"HTTPError: {"message":"x"}"#,
        ),
        ("[05:06:07]W:\t [Step 2/3] a", "a"),
        (r#"{"time":"05:06","text":"KeyError: 1"}"#, "KeyError: 1"),
        (
            "10:23:06\tERROR\tECC error\t{\"msg\":\"a\"}",
            "10:23:06\tERROR\tECC error\t{\"msg\":\"a\"}",
        ),
        (r#"{"loss":1.5}"#, r#"{"loss":1.5}"#),
    ] {
        assert_eq!(unwrapped(&Records::None, raw), text);
    }
}

#[test]
fn a_jobs_data_loses_its_prose_and_keeps_its_numbers() {
    for (raw, text) in [
        (r#"{"text":"Traceback\nKeyError: 1"}"#, r#"{"text":"…"}"#),
        (
            r#"[rank0]: {"step": 3, "replies": ["CUDA out of memory"]}"#,
            r#"[rank0]: {"step": 3, "replies": ["…"]}"#,
        ),
        (r#"{"reply":"a\n[rank1]: KeyError: 1"}"#, r#"{"reply":"…"}"#),
    ] {
        assert_eq!(unwrapped(&Records::None, raw), text);
    }
    for complaint in [
        r#"{"error":"out of memory"}"#,
        r#"{"level":40,"what":"out of memory"}"#,
    ] {
        assert_eq!(unwrapped(&Records::None, complaint), complaint);
    }
}

#[test]
fn a_file_of_samples_is_no_export() {
    let sample = format!(r#"{{"time":"{TIME}","prompt":"Why this?","reply":"KeyError: 1"}}"#);
    assert!(!exported(&[&sample, &sample])[0].contains("KeyError"));
}

#[test]
fn the_field_that_holds_a_log_is_learned() {
    for form in [
        r#"{"ts":"TIME","note":"a b","_source":{"content":"TEXT"}}"#,
        r#"    "anything": "TEXT","#,
        r#"ts=TIME out="TEXT" stream=stderr"#,
        r#"TIME,"TEXT",stderr"#,
        "\"TEXT\";TIME\r",
    ] {
        let record = |text: &str| form.replace("TIME", TIME).replace("TEXT", text);
        assert_eq!(
            exported(&[
                &record(NCCL),
                &record(r#"  File \"a.py\", line 1\nKeyError: 1\n"#)
            ]),
            [NCCL, "  File \"a.py\", line 1\nKeyError: 1"],
            "{form}"
        );
    }
}

#[test]
fn a_cell_may_go_on_over_several_lines() {
    let lines = [
        "@timestamp,@message,stream",
        &format!("{TIME},{NCCL},stdout"),
        &format!("{TIME},\"Traceback (most recent call last):"),
        r#"  File ""a.py"", line 1, in f"#,
        "    g(a, b, c)",
        r#"KeyError: 1",stderr"#,
    ];
    let texts = [
        NCCL,
        "Traceback (most recent call last):",
        r#"  File "a.py", line 1, in f"#,
        "    g(a, b, c)",
        "KeyError: 1",
    ];
    assert_eq!(exported(&lines)[1..], texts);
}

#[test]
fn an_escaped_newline_counts_where_a_message_follows_it() {
    let joined = format!("b'{NCCL}\\n{NCCL}\\n'");
    assert_eq!(
        unwrapped(&Records::None, &joined),
        format!("b'{NCCL}\n{NCCL}\n'")
    );
    for own in [
        r"ValueError: bad token '\n' in C:\new",
        r"sample: 'Traceback\nKeyError: 1'",
    ] {
        assert_eq!(unwrapped(&Records::None, own), own);
    }
}

#[test]
fn commas_and_equals_signs_make_no_export() {
    let lines = [
        "2026-03-04 10:00:00,123 ERROR KeyError: 1",
        r#"time="2026-03-04T10:00:00Z" msg="start failed" error="driver Error: not loaded""#,
        &format!("{NCCL}, \"a b\""),
    ];
    let joined = format!("{NCCL}\\n{NCCL}, and more");
    assert_eq!(exported(&[&joined]), [format!("{NCCL}\n{NCCL}, and more")]);
    for line in lines {
        assert_eq!(exported(&[line]), [line]);
    }
}

#[test]
fn records_that_hold_a_bar_and_its_metrics_give_the_lines_of_the_bare_log() {
    let corpus = triage_corpus::Corpus::built_in();
    let line = |n| format!("\r {n}%|█| {n}/99 [0:01<0:02, 1.3it/s]\r{{'loss': 0.{n}}}\n");
    let lines_of = |wrap: &dyn Fn(String) -> String| {
        let log: String = (1..30).map(line).map(wrap).collect();
        let scanner = crate::Scanner::new(&corpus);
        scanner.scan_text(String::new(), log.as_bytes()).lines
    };
    let bare = lines_of(&|line| line);
    assert!(bare.iter().any(|line| line.text.contains("29/99")));
    for (start, end) in [
        (
            r#"{"log":"#,
            r#","stream":"stderr","time":"2026-03-04T05:06:07Z"}"#,
        ),
        (r#"{"message":"#, "}"),
    ] {
        let wrap = |line| format!("{start}{}{end}\n", serde_json::json!(line));
        assert_eq!(lines_of(&wrap), bare, "{start}");
    }
}
