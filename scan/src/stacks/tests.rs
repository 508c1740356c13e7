use std::sync::LazyLock;

use proptest::{collection::vec, prelude::*, sample::select};
use triage_corpus::Corpus;

use crate::{Excerpt, Scanner};

/// Also holds that the size of a chunk changes nothing.
fn scan(text: &str) -> Excerpt {
    let corpus = Corpus::built_in();
    let scan = |size| {
        Scanner::new(&corpus)
            .with_chunk_size(size)
            .scan_text("a".into(), text.as_bytes())
    };
    let whole = scan(1 << 19);
    assert!(whole.is_sound());
    for size in [1, 100] {
        assert_eq!(scan(size), whole, "in chunks of {size}");
    }
    whole
}

/// Each dump's pid, and the functions of its main thread.
fn summary(Excerpt { stacks, .. }: &Excerpt) -> Vec<(Option<u32>, String)> {
    let functions = |trace: usize| {
        stacks.traces[trace]
            .iter()
            .map(|frame| frame.name())
            .collect::<Vec<_>>()
    };
    let dumps = stacks.dumps.iter();
    dumps
        .map(|dump| (dump.pid, functions(dump.threads[0].trace).join(" ")))
        .collect()
}

fn py_spy(pid: u32, function: &str) -> String {
    format!(
        "Process {pid}: python a.py\nPython v3.12.1 (/bin/python)\n\nThread {pid} (idle): \"MainThread\"\n    \
         {function} (a.py:4)\n    <module> (a.py:9)\nThread 99 (idle)\n    run (threading.py:1)\n"
    )
}

fn faulthandler(address: &str, function: &str) -> String {
    format!(
        "Thread 0x00aa (most recent call first):\n  File \"/t.py\", line 1 in _bootstrap\n\n\
         Thread 0x{address} (most recent call first):\n  File \"/a.py\", line 4 in {function}\n  \
         File \"/a.py\", line 9 in <module>\n"
    )
}

#[test]
fn interleaved_dumps_come_apart_by_their_labels() {
    let (first, second) = (py_spy(7, "load"), py_spy(7, "wait"));
    let pairs = first.lines().zip(second.lines());
    let text: String = pairs.map(|(a, b)| format!("n1: {a}\nn2: {b}\n")).collect();
    let excerpt = scan(&text);
    assert_eq!(
        summary(&excerpt),
        [
            (Some(7), "load <module>".into()),
            (Some(7), "wait <module>".into())
        ]
    );
    assert_eq!(excerpt.stacks.dumps[1].threads[0].lines, [10, 12]);
    assert_eq!(&*excerpt.lines[1].text, "n2: Process 7: python a.py");
}

#[test]
fn only_the_last_dump_of_a_process_is_kept() {
    let text = faulthandler("01", "early")
        + &faulthandler("02", "wait").repeat(20)
        + &faulthandler("01", "wait");
    let excerpt = scan(&text);
    let moved: Vec<_> = excerpt.stacks.dumps.iter().map(|dump| dump.moved).collect();
    assert_eq!(moved, [Some(false), Some(true)]);
    assert_eq!(excerpt.stacks.traces.len(), 2);
}

#[test]
fn a_crash_and_a_torn_dump_are_left_out() {
    let torn =
        faulthandler("02", "wait").replace("line 4 in wait", "line , line 44 in  in waitwait");
    let crash = format!(
        "Fatal Python error: Aborted\n\n{}",
        faulthandler("03", "abort")
    );
    let text = faulthandler("01", "load") + &torn + &crash;
    assert_eq!(summary(&scan(&text)), [(None, "load <module>".into())]);
}

#[test]
fn frames_count_only_near_a_heading() {
    let variables = "            x: 1\n".repeat(40);
    let with_variables = py_spy(7, "load").replace(
        "(a.py:4)\n",
        &format!("(a.py:4)\n        Locals:\n{variables}"),
    );
    let text = format!(
        "stray (a.py:1)\n{with_variables}{}late (a.py:2)\n",
        "chatter\n".repeat(20)
    );
    let excerpt = scan(&text);
    assert_eq!(summary(&excerpt), [(Some(7), "load <module>".into())]);
    assert_eq!(excerpt.stacks.traces[1].len(), 1);
}

#[test]
fn gdb_names_its_process_in_either_way() {
    let text = "Thread 2 (Thread 0x7f (LWP 8) \"a\"):\n#0  0x01 in poll () from /libc.so.6\n\n\
                Thread 1 (Thread 0x7e (LWP 7) \"a\"):\n#0  0x01 in pause () from /libc.so.6\n#1  0x02 in main ()\n\
                #0  0x01 in usleep () from /libc.so.6\n#1  0x02 in main ()\n[Inferior 1 (process 9) detached]\n";
    assert_eq!(
        summary(&scan(text)),
        [
            (Some(7), "pause main".into()),
            (Some(9), "usleep main".into())
        ]
    );
}

#[test]
fn secrets_are_masked_in_commands_and_code() {
    let text = py_spy(7, "load")
        .replace("python a.py", "python a.py --api-key hunter2hunter2")
        .replace("(a.py:4)\n", "(a.py:4) | get(password='hunter2hunter2')\n");
    let stored = serde_json::to_string(&scan(&text)).unwrap();
    assert!(
        stored.contains("get(password=") && !stored.contains("hunter2"),
        "{stored}"
    );
}

const PIECES: &[&str] = &[
    "Process 7: python a.py\n",
    "Thread 7 (idle): \"MainThread\"\n",
    "    wait (threading.py:320)\n",
    "    <module> (a.py:9)\n",
    "Thread 0x00007f01 (most recent call first):\n",
    "  File \"a.py\", line 3 in step\n",
    "  File \"a.py\", line 9 in <module>\n",
    "Fatal Python error: Aborted\n",
    "#0  0x00007f02 in poll () from /lib/libc.so.6\n",
    "#1  0x00007f03 in ?? ()\n",
    "{\"log\":\"Process 8: b\\nThread 8 (idle): \\\"MainThread\\\"\\n    f (b.py:1)\\n\"}\n",
    "3: ",
    " 10%|#| 1/10\r",
    "\n\n\n\n\n\n\n\n\n",
    "step 5 (of 9)\n",
];

proptest! {
    #[test]
    fn lines_that_are_skipped_or_remembered_give_the_same_dumps(
        pieces in vec(select(PIECES), 0..80),
        size in select(&[200, 1 << 20][..]),
    ) {
        static CORPUS: LazyLock<Corpus> = LazyLock::new(Corpus::built_in);
        let log = pieces.concat();
        let [tuned, plain] = [true, false].map(|tuned| {
            let mut scanner = Scanner::new(&CORPUS).with_chunk_size(size);
            scanner.tuned = tuned;
            scanner.scan_text(String::new(), log.as_bytes())
        });
        prop_assert_eq!(tuned, plain);
    }
}
