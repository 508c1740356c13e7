//! Turns candidates and the job model into the public report.

mod changes;
mod finding;
mod fixes;
mod overview;
mod own_lines;
mod quote;
mod setup;
mod timeline;
mod values;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use triage_corpus::{Confidence, Fact, Role as RuleRole, Trait};
use triage_job::{Content, Entry, Fate};
use triage_report::{Attempt, Benchmark, Finding, Report, Role, SCHEMA, Step, Sweep};

use self::finding::finding;
use crate::{
    advisories,
    candidate::{Candidate, Citation, by_rule, candidates_of},
    case::Case,
    errors::{Relevance, proves_failure},
    next_steps, order, speed,
};

/// How many kinds of later lines the verdict's evidence shows.
const SEQUEL: usize = 2;

/// The findings of the sweeps that `runs` make up, and those sweeps.
pub(crate) fn sweeps<'a>(case: &Case<'a>, runs: &[&'a Benchmark]) -> (Vec<Finding>, Vec<Sweep>) {
    let hosts = |index: usize| runs[index].hosts.iter().map(String::as_str).collect_array();
    let (found, sweeps) = speed::sweeps::judge(case, runs, hosts);
    let present = |(candidate, quotes): (Candidate<'a>, Vec<(Step, usize)>)| Finding {
        evidence: quotes
            .into_iter()
            .map(|(step, run)| quote::benchmark(step, runs[run]))
            .collect(),
        ..finding(
            case,
            &candidate,
            Role::Other,
            "these runs differ from the others in the sweep",
        )
    };
    (found.into_iter().map(present).collect(), sweeps)
}

/// An attempt in brief.
pub(crate) fn attempt(case: &Case, number: usize) -> Attempt {
    let (status, candidates) = order::judge(case);
    let verdict = candidates
        .first()
        .map(|best| finding(case, best, Role::Cause, best.reason));
    let (cause, summary) = verdict
        .map(|verdict| (verdict.cause, verdict.summary))
        .unzip();
    Attempt {
        number,
        judged: false,
        status,
        cause,
        summary,
    }
}

pub(crate) fn report<'a>(case: &Case<'a>) -> Report {
    let ((status, mut candidates), (rivals, progress, differences)) = rayon::join(
        || order::judge(case),
        || {
            (
                case.job.rank_on_two_hosts(),
                overview::progress(case),
                overview::differences(case),
            )
        },
    );
    if rivals.is_some() {
        candidates = candidates
            .into_iter()
            .map(|candidate| candidate.at_most(Confidence::Medium))
            .collect();
    }
    let best = candidates.first();
    let (changes, undo) = changes::changes(case, best);
    let (bandwidth, sweeps) = setup::bandwidth(case);
    let verdict = |best: &Candidate<'a>| {
        finding(
            case,
            &with_sequel(case, best.clone()),
            Role::Cause,
            best.reason,
        )
    };
    let ((verdict, job, own_lines), (findings, coverage, setup)) = rayon::join(
        || {
            (
                best.map(verdict),
                overview::job(case),
                own_lines::list(case, best),
            )
        },
        || {
            (
                other_findings(case, &candidates),
                overview::coverage(case),
                setup::setup(case),
            )
        },
    );
    let mut report = Report {
        overview: None,
        schema: SCHEMA,
        status,
        job,
        coverage,
        timeline: timeline::timeline(case, status, best),
        verdict,
        findings,
        next_steps: next_steps::list(case, status, best, rivals),
        attempts: Vec::new(),
        progress,
        differences,
        own_lines,
        setup,
        pace: setup::pace(case),
        changes,
        bandwidth,
        sweeps,
    };
    if let Some((verdict, undo)) = report.verdict.as_mut().zip(undo) {
        verdict
            .fixes
            .retain(|fix| fix.command.is_none() || fix.command != undo.command);
        verdict.fixes.insert(0, undo);
    }
    report
}

fn cited<'a>(candidates: &[Candidate<'a>]) -> FxHashSet<*const Entry<'a>> {
    candidates
        .iter()
        .flat_map(|candidate| &candidate.entries)
        .map(|entry| std::ptr::from_ref(*entry))
        .collect()
}

/// Adds what the cause led to: the victims' errors, then the launcher's end.
fn with_sequel<'a>(case: &Case<'a>, mut candidate: Candidate<'a>) -> Candidate<'a> {
    let shown = cited(std::slice::from_ref(&candidate));
    let is_later = |entry: &Entry| {
        matches!(entry.role(), Some(RuleRole::Symptom | RuleRole::Fallout)) && proves_failure(entry)
    };
    let later = case.errors.iter().filter(|(entry, relevance)| {
        relevance.counts() && is_later(entry) && !shown.contains(&std::ptr::from_ref(*entry))
    });
    let groups = by_rule(case, later.map(|(entry, _)| *entry));
    let order = |(rule, entries): &(&triage_corpus::Rule, Vec<&Entry>)| {
        (
            entries[0].ends_a_run(),
            rule.role,
            rule.fact != Some(Fact::Exited),
            std::cmp::Reverse(rule.confidence),
            rule.id().to_owned(),
        )
    };
    let firsts = groups
        .into_iter()
        .sorted_by_key(order)
        .unique_by(|(_, entries)| entries[0].ends_a_run());
    candidate.evidence.extend(
        firsts
            .take(SEQUEL)
            .filter_map(|(_, entries)| Citation::of(Step::Then, &entries)),
    );
    candidate
}

fn other_findings<'a>(case: &Case<'a>, candidates: &[Candidate<'a>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let best = candidates.first();
    for candidate in candidates
        .iter()
        .unique_by(|candidate| candidate.rule.cause())
        .skip(1)
        .filter(|candidate| {
            !candidate.rule.has(Trait::Unexplained)
                || !candidate.entries.is_empty() && candidate.rule.role == RuleRole::Hint
        })
    {
        // A failure that started elsewhere in its own right may have nothing to do with the verdict.
        // Ranks that left no line are no second fault: their logs may be elsewhere.
        let stands_alone = candidate.entries.first().is_some_and(|entry| {
            entry
                .role()
                .is_none_or(|role| role == RuleRole::Cause && !entry.ends_a_run())
        }) && !candidate.rule.has(Trait::AbsentRank)
            && best.is_some_and(|best| {
                !best.rule.shares_cause_with(candidate.rule)
                    && candidate
                        .culprits
                        .iter()
                        .all(|who| best.culprits.binary_search(who).is_err())
            });
        findings.push(if stands_alone {
            finding(
                case,
                candidate,
                Role::Other,
                "it may be a second fault, but the verdict is the likelier cause",
            )
        } else {
            finding(
                case,
                &candidate.clone().without_blame(),
                Role::Consequence,
                "the verdict explains it",
            )
        });
    }
    // In a failed job too, and beside another reason to be slow.
    let is_new = |slow: &Candidate| best.is_none_or(|best| !best.rule.shares_cause_with(slow.rule));
    let slow = speed::candidates(case)
        .into_iter()
        .filter(is_new)
        .collect_vec();
    findings.retain(|other| slow.iter().all(|slow| slow.rule.id() != other.rule));
    findings.extend(
        slow.iter()
            .map(|slow| finding(case, slow, Role::Advisory, "it slows the job")),
    );
    let shown = cited(candidates);
    let kinds = [
        (
            Relevance::Consequence,
            Role::Consequence,
            "it came after that process had timed out, lost a peer or been stopped",
        ),
        (
            Relevance::Survived,
            Role::Harmless,
            "the job went on after it",
        ),
        (
            Relevance::AfterWork,
            Role::Harmless,
            "the job had finished its work by then",
        ),
        (
            Relevance::Usual,
            Role::Harmless,
            "the good run printed it too",
        ),
        (
            Relevance::Unrelated,
            Role::Harmless,
            "its time, host or process is not this job's",
        ),
        (
            Relevance::Stands,
            Role::Other,
            "nothing shows that it stopped a process",
        ),
    ];
    for (wanted, role, reason) in kinds {
        let errors = case.errors.iter().filter(|(entry, relevance)| {
            *relevance == wanted && !shown.contains(&std::ptr::from_ref(*entry))
        });
        let entries = errors.map(|(entry, _)| *entry).filter(|entry| {
            if wanted == Relevance::Stands {
                matches!(entry.content, Content::Warning { .. })
                    && entry.role().is_none_or(|role| role == RuleRole::Hint)
            } else {
                entry.role() != Some(RuleRole::Fallout)
            }
        });
        for candidate in candidates_of(case, entries) {
            let is_ignored = |entry: &&Entry| entry.fate == Some(Fate::Ignored);
            let reason = match candidate.entries.iter().all(is_ignored) {
                true if wanted == Relevance::Survived => "it was ignored",
                _ => reason,
            };
            let mut finding = finding(case, &candidate.without_blame(), role, reason);
            if role == Role::Harmless {
                finding.summary = format!("{}, but {reason}", finding.summary);
            }
            findings.push(finding);
        }
    }
    let with_role = |role| {
        case.job
            .entries
            .iter()
            .filter(move |entry| entry.role() == Some(role))
            .filter(|entry| !shown.contains(&std::ptr::from_ref(*entry)))
    };
    // With no failure to explain, what a host's tool found is still worth knowing.
    let faults_of_hosts = case
        .standing()
        .filter(|entry| best.is_none() && entry.has(Trait::HostTool));
    let advice = advisories::candidates(case)
        .into_iter()
        .chain(candidates_of(case, faults_of_hosts))
        .chain(candidates_of(case, with_role(RuleRole::Advisory)));
    let advice = advice
        .filter(|candidate| best.is_none_or(|best| !best.rule.shares_cause_with(candidate.rule)));
    findings.extend(advice.map(|candidate| {
        finding(
            case,
            &candidate,
            Role::Advisory,
            "it slows the job or hides evidence, and causes no failure",
        )
    }));
    let harmless = candidates_of(case, with_role(RuleRole::Harmless));
    findings.extend(
        harmless
            .iter()
            .map(|candidate| finding(case, candidate, Role::Harmless, "healthy jobs print it too")),
    );
    let is_muted = |it: &Finding| {
        case.job
            .corpus
            .muted()
            .any(|id| id == it.rule || id == it.cause)
    };
    findings.retain(|finding| !(finding.can_be_muted() && is_muted(finding)));
    findings.sort_by_key(|finding| finding.role);
    findings
}
