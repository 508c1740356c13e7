//! Which host and rank a line is given to.

use crate::*;

const ECC: &str = "RuntimeError: CUDA error: uncorrectable ECC error encountered";

fn from_pod(pod: &str, line: &str) -> String {
    format!("[pod/{pod}/main] {line}")
}

#[test]
fn a_pod_is_its_own_host_unless_its_lines_name_one() {
    let (step, error) = (
        from_pod("train-0", "[rank0]: step 1/9"),
        from_pod("train-1", &format!("[rank1]: {ECC}")),
    );
    assert_eq!(
        gist(&judge(&[&step, &error])),
        "failed gpu.hardware 1 train-1"
    );
    let on_the_hosts_network = from_pod("train-1", &nccl("gpu-9", 7, &["Using network IB"]));
    assert_eq!(
        gist(&judge(&[&step, &on_the_hosts_network, &error])),
        "failed gpu.hardware 1 gpu-9"
    );
}

#[test]
fn a_pod_that_relays_other_hosts_is_not_blamed() {
    let lines = [
        nccl("a", 7, &[&ready(0, 2)]),
        nccl("b", 8, &[&ready(1, 2)]),
        format!("[rank1]: {ECC}"),
    ];
    let lines = lines.map(|line| from_pod("launcher", &line));
    assert_eq!(
        gist(&judge(&lines.each_ref().map(String::as_str))),
        "failed gpu.hardware 1 b"
    );
}

#[test]
fn the_file_of_a_rank_is_not_excluded_as_a_host() {
    let report = judge_files(&[
        ("train_0.log", "[rank0]: step 1/9"),
        ("train_1.log", &format!("[rank1]: {ECC}")),
    ]);
    assert_eq!(
        (gist(&report), report.hosts_to_exclude()),
        ("failed gpu.hardware 1".into(), None)
    );
    let report = judge_files(&[
        ("gpu_1.log", "[rank0]: step 1/9"),
        ("gpu_2.log", &format!("[rank9]: {ECC}")),
    ]);
    assert_eq!(report.hosts_to_exclude().as_deref(), Some("gpu_2"));
}

#[test]
fn localhost_names_a_host_only_if_nccl_says_so_too() {
    let summary =
        "  host      : localhost\n  rank      : 0 (local_rank: 0)\n  exitcode  : 1 (pid: 7)";
    for host in ["gpu-9", "localhost"] {
        let report = judge(&[
            &nccl(host, 7, &[&ready(0, 1)]),
            &format!("[rank0]: {ECC}"),
            summary,
        ]);
        assert_eq!(report.hosts_to_exclude().as_deref(), Some(host));
    }
}

#[test]
fn localhost_is_not_the_only_host_that_has_a_name() {
    let summary =
        "  host      : localhost\n  rank      : 1 (local_rank: 0)\n  exitcode  : 1 (pid: 8)";
    let witness = nccl(
        "gpu-1",
        7,
        &["!socketProgress: Connection closed by remote peer 10.0.0.2<4>"],
    );
    let report = judge(&[&format!("[rank1]: {ECC}"), &witness, summary]);
    assert_eq!(gist(&report), "failed gpu.hardware 1");
}

#[test]
fn a_healthy_part_of_a_job_asks_for_the_rest() {
    let report = judge(&[&nccl("a", 7, &[&ready(0, 8)]), STEPS]);
    assert_eq!(gist(&report), "healthy");
    assert!(
        report
            .next_steps
            .iter()
            .any(|step| step.contains("7 ranks"))
    );
}

#[test]
fn a_wording_for_the_start_of_a_line_matches_behind_prefixes() {
    assert_eq!(
        verdict(&judge(&[STEPS, "2025-03-04T05:06:07Z stderr F Killed"])).rule,
        "killed"
    );
}
