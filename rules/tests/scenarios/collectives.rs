//! Who never came, and who disagrees.

use serde_json::json;
use triage_report::Status;

use crate::*;

/// A dump of a rank that has issued so many collectives in each group, the last unfinished if it is `stuck` there.
fn dump(groups: &[(&str, &str, u32, bool)]) -> String {
    let entries = groups.iter().flat_map(|(name, _, issued, stuck)| {
        (1..=*issued).map(move |n| {
            let state = if *stuck && n == *issued { "scheduled" } else { "completed" };
            json!({"process_group": [name, ""], "collective_seq_id": n, "profiling_name": "nccl:all_reduce", "state": state})
        })
    });
    let config: serde_json::Map<_, _> = groups
        .iter()
        .map(|(name, ranks, ..)| ((*name).to_owned(), json!({"ranks": ranks})))
        .collect();
    json!({"entries": entries.collect::<Vec<_>>(), "pg_config": config}).to_string()
}

#[test]
fn groups_entered_in_different_orders_are_a_deadlock() {
    let first = dump(&[("1", "[0, 1]", 5, true), ("2", "[0, 1]", 4, false)]);
    let second = dump(&[("1", "[0, 1]", 4, false), ("2", "[0, 1]", 5, true)]);
    let report = judge_files(&[("trace_0", &first), ("trace_1", &second)]);
    assert_eq!(
        (
            &*gist(&report),
            &*verdict(&report).rule,
            verdict(&report).waits.len()
        ),
        ("hung collective.mismatch", "deadlock", 2)
    );
}

#[test]
fn a_receive_with_no_send_blames_the_sender_in_a_group_without_collectives() {
    let dump = |calls: &[(&str, &str)]| {
        let entry = |(name, state): &(&str, &str)| json!({"process_group": ["0", "default_pg"], "collective_seq_id": 0, "is_p2p": true, "profiling_name": name, "state": state});
        let entries: Vec<_> = calls.iter().map(entry).collect();
        json!({"entries": entries, "pg_config": {"0": {"ranks": "[0, 1]"}}}).to_string()
    };
    let sender = dump(&[("nccl2:send 0->1", "completed")]);
    let receiver = dump(&[
        ("nccl2:recv 1<-0", "completed"),
        ("nccl2:recv 1<-0", "scheduled"),
    ]);
    let report = judge_files(&[("trace_0", &sender), ("trace_1", &receiver)]);
    assert_eq!(gist(&report), "hung collective.missing-rank 0");
    assert_eq!(
        verdict(&report).summary,
        "rank 0 never entered the send/recv from rank 0 to rank 1 in group 0"
    );
}

#[test]
fn dumps_in_which_everyone_waits_blame_nobody() {
    let stuck = dump(&[("0", "[0, 1]", 5, true)]);
    assert_eq!(
        gist(&judge_files(&[("trace_0", &stuck), ("trace_1", &stuck)])),
        "hung collective.timeout"
    );
}

#[test]
fn a_rank_is_behind_only_if_most_of_its_group_is_seen_ahead() {
    let rule = |members| {
        let [stuck, past] = [true, false].map(|stuck| dump(&[("0", members, 5, stuck)]));
        let report = judge_files(&[("trace_0", &past), ("trace_1", &stuck)]);
        report.verdict.map(|verdict| verdict.rule)
    };
    assert_eq!(rule("[0, 1]").as_deref(), Some("rank-fell-behind"));
    assert_eq!(rule("[0, 1, 2]").as_deref(), Some("dumps-incomplete"));
}

#[test]
fn a_receive_holds_up_a_later_collective_only_if_its_send_was_left_out() {
    let entry = |name: &str, state: &str| json!({"process_group": ["0", ""], "collective_seq_id": 1, "profiling_name": name, "state": state});
    let [reduce, send, receive] = ["nccl:all_reduce", "nccl:send 0->1", "nccl:recv 1<-0"]
        .map(|name| entry(name, "scheduled"));
    let sent = entry("nccl:send 0->1", "completed");
    let rule = |first: &[&_], second: &[&_]| {
        let [first, second] = [first, second].map(|entries| {
            json!({"entries": entries, "pg_config": {"0": {"ranks": "[0, 1]"}}}).to_string()
        });
        let report = judge_files(&[("trace_0", &first), ("trace_1", &second)]);
        verdict(&report).rule.clone()
    };
    assert_eq!(rule(&[&reduce], &[&receive, &reduce]), "deadlock");
    assert_eq!(rule(&[&reduce], &[&reduce, &receive]), "everyone-waits");
    for send in [&send, &sent] {
        assert_eq!(
            rule(&[send, &reduce], &[&receive, &reduce]),
            "everyone-waits"
        );
    }
}

#[test]
fn a_host_at_the_exit_barrier_is_blamed_only_if_rank_0_lost_a_peer() {
    let barrier = |seconds| {
        format!(
            "E0301 12:10:05.000000 9 torch/distributed/elastic/agent/server/api.py:992] Error waiting on exit barrier. Elapsed: {seconds} seconds\n"
        )
    };
    let lost = |rank| {
        format!(
            "[rank{rank}]: torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error\n"
        )
    };
    let gist_of = |first: &str, seconds, third: &str| {
        let first = format!("{STEPS}\n{first}");
        gist(&judge_files(&[
            ("n1.log", &first),
            ("n2.log", &barrier(seconds)),
            ("n3.log", third),
        ]))
    };
    for seconds in [5.8, 61.5] {
        assert_eq!(
            gist_of(&lost(0), seconds, &lost(2)),
            "failed collective.missing-rank n2"
        );
    }
    assert_eq!(gist_of("", 241.7, &lost(2)), "failed app.teardown");
}

#[test]
fn silence_counts_only_in_a_log_that_runs_to_its_end() {
    let timeouts = [0, 1, 3]
        .map(|rank| timeout(rank, 9, "ALLREDUCE"))
        .join("\n");
    assert_eq!(
        gist(&judge(&[&timeouts, &exit(-6, 0, 70)])),
        "failed collective.missing-rank 2"
    );
    let cut = judge(&[&timeouts]);
    assert_eq!(gist(&cut), "failed collective.timeout");
    assert!(
        cut.next_steps
            .iter()
            .any(|step| step.contains("TORCH_NCCL_TRACE_BUFFER_SIZE")),
        "{:?}",
        cut.next_steps
    );
}

#[test]
fn two_ranks_that_disagree_are_only_suspects() {
    let report = judge(&[&timeout(0, 9, "ALLREDUCE"), &timeout(1, 9, "BROADCAST")]);
    assert_eq!(
        (gist(&report), verdict(&report).suspects.len()),
        ("failed collective.mismatch".into(), 2)
    );
}

fn calls(counts: impl Fn(u32) -> Vec<u32>) -> String {
    let call = |count| {
        format!(
            "AllReduce: opCount 0 sendbuff 0x1 recvbuff 0x1 count {count} datatype 7 op 0 root 0 comm 0xa [nranks=4] stream 0x2"
        )
    };
    let rank = |rank| {
        let messages: Vec<_> = [ready(rank, 4)]
            .into_iter()
            .chain(counts(rank).into_iter().map(call))
            .collect();
        nccl(
            "n1",
            70 + rank,
            &messages.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    };
    (0..4).map(rank).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_difference_long_before_the_last_calls_is_found() {
    let log = calls(|rank| {
        (0..900)
            .map(|n| if rank == 2 && n == 100 { 7 } else { 8 })
            .collect()
    });
    assert_eq!(gist(&judge(&[&log])), "hung collective.mismatch 2 n1");
}

#[test]
fn a_job_whose_files_grow_is_not_hung() {
    let log = calls(|rank| vec![8; if rank == 1 { 20 } else { 21 }]);
    let mut files = excerpts(&[("job.log", &log)]);
    assert_eq!(
        gist(&diagnose(&CORPUS, &files, Known::default()).unwrap()),
        "hung collective.missing-rank 1 n1"
    );
    files[0].growing = true;
    assert_eq!(
        diagnose(&CORPUS, &files, Known::default()).unwrap().status,
        Status::Healthy
    );
}

#[test]
fn ras_names_the_rank_that_launched_less() {
    let heading = "#0-0 (3c7e19b04da2f865) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n  7 ranks have launched up to operation 641";
    let laggard =
        "  Rank 5 has launched up to operation 640 -- GPU 1 managed by process 80 on node 10.0.0.2";
    assert_eq!(
        gist(&judge(&[heading, laggard])),
        "hung collective.missing-rank 5 10.0.0.2"
    );
    let rank = |rank: u32, count: u32| json!({"rank": rank, "host": "10.0.0.2", "pid": 80 + rank, "collective_counts": {"AllReduce": count}});
    let report = |ranks, missing| {
        json!({"nccl_version": "2.28.7", "communicators": [{"hash": "0x1", "size": 3, "ranks": ranks, "missing_ranks": missing}]}).to_string()
    };
    let behind = report(json!([rank(0, 9), rank(1, 8), rank(2, 9)]), json!([]));
    assert_eq!(
        gist(&judge_files(&[("ras.json", &behind)])),
        "hung collective.missing-rank 1 10.0.0.2"
    );
    let gone = report(json!([rank(0, 9), rank(1, 9)]), json!([rank(2, 0)]));
    assert_eq!(
        gist(&judge_files(&[("ras.json", &gone)])),
        "hung peer.lost 2 10.0.0.2"
    );
}

#[test]
fn an_old_watchdogs_rank_is_not_global_on_another_ranks_host() {
    let old = |rank, operation| {
        timeout(rank, 9, operation)
            .split_once("]:")
            .unwrap()
            .1
            .to_owned()
    };
    let first = [
        nccl("n1", 70, &[&ready(0, 4)]),
        nccl("n1", 71, &[&ready(1, 4)]),
        old(0, "ALLREDUCE"),
    ]
    .join("\n");
    let second = [
        nccl("n2", 80, &[&ready(2, 4)]),
        nccl("n2", 81, &[&ready(3, 4)]),
        old(1, "BROADCAST"),
    ]
    .join("\n");
    assert_eq!(
        gist(&judge_files(&[("n1.log", &first), ("n2.log", &second)])),
        "failed collective.timeout"
    );
}

#[test]
fn ras_outweighs_dumps_that_were_left_out() {
    let stuck = dump(&[("0", "[0, 1, 2, 3]", 5, true)]);
    let ras = "#0-0 (3c7e19b04da2f865) MISMATCH\n  3 ranks have launched up to operation 5\n  \
               Rank 3 has launched up to operation 4 -- GPU 1 managed by process 80 on node 10.0.0.2\n";
    let report = judge_files(&[("trace_0", &stuck), ("trace_1", &stuck), ("ras.txt", ras)]);
    assert_eq!(gist(&report), "hung collective.missing-rank 3 10.0.0.2");
}

#[test]
fn each_wait_is_one_collective_and_goes_on_from_the_last() {
    let (tp, first_dp, second_dp) = ("[2, 3]", "[0, 2]", "[1, 3]");
    let dumps = [
        dump(&[("4", first_dp, 10, true)]),
        dump(&[("5", second_dp, 10, true)]),
        dump(&[("2", tp, 4, true), ("4", first_dp, 10, true)]),
        dump(&[("2", tp, 3, false), ("5", second_dp, 9, false)]),
    ];
    let names = ["trace_0", "trace_1", "trace_2", "trace_3"];
    let files: Vec<_> = names
        .into_iter()
        .zip(dumps.iter().map(String::as_str))
        .collect();
    let report = judge_files(&files);
    let waits = verdict(&report).waits.iter();
    let waits: Vec<_> = waits
        .map(|wait| format!("{} for {} at {}", wait.waiting, wait.awaited, wait.at))
        .collect();
    assert_eq!(
        waits,
        [
            "rank 2 for rank 3 at collective 4 of group 2",
            "rank 0 for rank 2 at collective 10 of group 4",
            "rank 1 for rank 3 at collective 10 of group 5",
        ]
    );
}
