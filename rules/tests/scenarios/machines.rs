//! Kernel lines, pods and schedulers.

use triage_report::Action;

use crate::*;

fn with_kernel_line(job: &str, line: &str) -> Report {
    judge_files(&[("job.log", job), ("syslog", line)])
}

const START: &str = "Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/2";

fn timeouts() -> String {
    [
        nccl("n1", 70, &[&ready(0, 2)]),
        nccl("n2", 80, &[&ready(1, 2)]),
        timeout(0, 9, "ALLREDUCE"),
        timeout(1, 9, "ALLREDUCE"),
    ]
    .join("\n")
}

#[test]
fn an_xid_at_the_time_of_the_failure_excludes_its_host() {
    let report = with_kernel_line(
        &timeouts(),
        "Mar  1 12:00:01 n2 kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
    );
    assert_eq!(
        (gist(&report), verdict(&report).action),
        ("failed gpu.hardware 1 n2".into(), Action::ExcludeHosts)
    );
}

#[test]
fn an_xid_of_another_time_host_or_process_takes_no_blame() {
    for line in [
        "Feb 20 03:00:00 n2 kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        "Mar  1 10:30:00 n2 kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        "Mar  1 12:00:01 n2 kernel: Out of memory: Killed process 5151 (fluent-bit)",
        "Mar  1 12:00:01 n9 kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        "[1234.5] NVRM: Xid (PCI:0000:3b:00): 48, pid=5151, An uncorrectable double bit error",
    ] {
        assert_eq!(
            gist(&with_kernel_line(&timeouts(), line)),
            "failed collective.timeout",
            "{line}"
        );
    }
}

#[test]
fn a_fault_of_another_pid_counts_only_if_the_hosts_log_shows_one() {
    let xid = "Mar  1 12:09:58 n2 kernel: NVRM: Xid (PCI:0000:3b:00): 43, pid=5151, name=python3, channel 0xb";
    let crash = "Mar  1 12:09:58 n2 kernel: python3[5151]: segfault at 8 ip 7f sp 7e error 4 in libc.so.6[1a+18]";
    for line in [xid, crash] {
        let report = with_kernel_line(&timeouts(), line);
        assert_eq!(gist(&report), "failed collective.timeout", "{line}");
    }
    let with_no_pids = format!(
        "{}\n{}",
        timeout(0, 9, "ALLREDUCE"),
        timeout(1, 9, "ALLREDUCE")
    );
    let report = with_kernel_line(&format!("{START}\n{with_no_pids}"), xid);
    assert_eq!(gist(&report), "failed collective.timeout");
    // In a container, where the rank's pid is another.
    let faulted = "[rank1]: RuntimeError: CUDA error: unspecified launch failure";
    let report = with_kernel_line(&format!("{faulted}\n{}", timeouts()), xid);
    assert_eq!(verdict(&report).rule, "program-xid");
    let rank_1_is_silent = timeouts().replace(&timeout(1, 9, "ALLREDUCE"), "");
    let report = with_kernel_line(&rank_1_is_silent, xid);
    assert_eq!(verdict(&report).rule, "program-xid");
}

#[test]
fn an_undated_xid_drains_no_host_and_yields_to_an_exception() {
    let line = "[1234.5] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.";
    assert_eq!(
        verdict(&with_kernel_line(&timeouts(), line)).action,
        Action::Investigate
    );
    assert_eq!(
        gist(&with_kernel_line("[rank1]: KeyError: 'x'", line)),
        "failed app.exception 1"
    );
    assert_eq!(
        gist(&with_kernel_line(
            &format!("{STEPS}\nTraining completed"),
            line
        )),
        "healthy"
    );
}

#[test]
fn the_oom_killer_is_tied_to_a_rank_by_its_pid() {
    let report = with_kernel_line(
        &timeouts(),
        "[1234.5] Out of memory: Killed process 80 (python) total-vm:9kB",
    );
    assert_eq!(gist(&report), "failed host.oom 1 n2");
}

#[test]
fn a_pods_status_names_the_pod() {
    let pod = |name: &str, reason: &str| {
        format!(
            "Name:         {name}\nNamespace:    ml\n    State:          Terminated\n      Reason:       {reason}\n"
        )
    };
    let described = pod("train-worker-0", "Error") + &pod("train-worker-1", "OOMKilled");
    let listed = "NAME READY STATUS RESTARTS AGE\ntrain-worker-0   0/1   Error   0   9m\ntrain-worker-1   0/1   OOMKilled   0   9m\n";
    for status in [&described, listed] {
        assert_eq!(
            gist(&judge_files(&[("pods.txt", status)])),
            "failed host.oom train-worker-1",
            "{status}"
        );
    }
    assert_eq!(
        gist(&judge(&["train-worker-1   0/1   Evicted   0   9m"])),
        "failed job.cancelled train-worker-1"
    );
    assert_eq!(
        gist(&judge(&[
            "train-worker-1   0/1   CrashLoopBackOff   4   9m"
        ])),
        "failed unknown"
    );
}

#[test]
fn a_port_event_drains_a_host_only_if_a_transfer_broke() {
    let event = |event: &str| {
        nccl(
            "n2",
            80,
            &[&format!("!NET/IB : mlx5_3:1 Got async event : {event}")],
        )
    };
    assert_eq!(
        gist(&judge(&[&event("port error"), &event("port active")])),
        "healthy"
    );
    assert_eq!(
        gist(&judge(&[&event("port error"), "[rank0]: KeyError: 'x'"])),
        "failed app.exception 0"
    );
    assert_eq!(
        verdict(&judge(&[&event("port error")])).action,
        Action::Investigate
    );
    assert_eq!(
        verdict(&judge(&[&event("port error"), &timeout(0, 9, "ALLREDUCE")])).action,
        Action::ExcludeHosts
    );
}
