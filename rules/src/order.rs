//! The fixed order in which explanations are tried. An earlier one can account for the evidence of a later one.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use triage_corpus::{Confidence, Fact, Raised, Role, Trait};
use triage_job::Entry;
use triage_report::Status;

use crate::{
    candidate::{Candidate, candidates_of},
    case::Case,
    closing_errors, collectives, compare, endings, last_words,
    motion::Watched,
    network, origins, peers, rendezvous, silence, speed,
};

/// Ranks that a scheduler is stopping lose one another within this many seconds, in any order.
const STOP_SPREAD: i64 = 5;
/// Fewer lines of progress, and nothing else, may be of any program.
const PROGRESS_OF_A_JOB: usize = 3;

/// One row of the order.
struct Explanation {
    /// Why a candidate of this row is the verdict, unless it gives a reason of its own.
    reason: &'static str,
    applies: fn(&Situation) -> bool,
    find: for<'a> fn(&Situation<'_, 'a>) -> Vec<Candidate<'a>>,
}

const ALWAYS: fn(&Situation) -> bool = |_| true;

const ORDER: &[Explanation] = &[
    Explanation {
        // Comparing the hosts says which of them is the odd one, where NCCL's own message does not.
        reason: "the hosts differ in a way that makes every collective fail",
        applies: |it| it.case.went_wrong(),
        find: |it| {
            let differences = compare::fatal_differences(it.case);
            let tells_better = |origin: &Candidate| {
                differences
                    .first()
                    .is_some_and(|it| it.rule.shares_cause_with(origin.rule))
            };
            if it.origins.first().is_none_or(tells_better) {
                differences
            } else {
                Vec::new()
            }
        },
    },
    Explanation {
        // The rank that gets a message of the wrong size need not be the one that issued another collective.
        reason: "the ranks' collectives show who sent what the others did not expect",
        applies: |it| {
            let origin = it.origins.first();
            origin.is_some_and(|origin| origin.rule.fact == Some(Fact::Truncated))
        },
        find: |it| {
            let mismatch = it
                .collectives
                .first()
                .filter(|it| it.is(Raised::RanksDisagree));
            Vec::from_iter(mismatch.cloned())
        },
    },
    Explanation {
        reason: "the error started in the process that logged it",
        applies: ALWAYS,
        find: |it| it.origins.clone(),
    },
    Explanation {
        reason: "connections failed, and no peer had failed before",
        applies: |it| !it.only_retried(),
        find: |it| Vec::from_iter(network::failed_connections(it.case)),
    },
    Explanation {
        reason: "RDMA transfers failed, and no peer had failed before",
        applies: ALWAYS,
        find: |it| Vec::from_iter(network::fabric_errors(it.case)),
    },
    Explanation {
        reason: "the ranks never completed the rendezvous",
        applies: ALWAYS,
        find: |it| Vec::from_iter(rendezvous::miscounts(it.case)),
    },
    Explanation {
        reason: "the ranks never completed the rendezvous",
        applies: |it| !it.case.ran,
        find: |it| Vec::from_iter(rendezvous::store_unreachable(it.case)),
    },
    Explanation {
        reason: "the parent of this process saw it exit, and no process had logged an error",
        applies: |it| !it.was_stopped_first,
        find: |it| peers::silent_deaths(it.case),
    },
    Explanation {
        reason: "ranks lost a peer, and only this host's had ended, with no error",
        applies: |it| it.lost_a_peer_first && !it.case.finished,
        find: |it| Vec::from_iter(peers::finished_early(it.case)),
    },
    Explanation {
        reason: "nothing else in the logs explains this error",
        applies: ALWAYS,
        find: |it| symptoms(it.case),
    },
    Explanation {
        reason: "a connection to a peer broke, and no line shows why",
        applies: |it| it.lost_a_peer_first,
        find: |it| Vec::from_iter(it.lost_peer.clone()),
    },
    Explanation {
        reason: "the ranks' collectives or stacks show who holds up the others, and no rank has an error of its own",
        applies: |it| !it.was_only_stopped(),
        find: |it| it.collectives.clone(),
    },
    Explanation {
        // A job that never got going was not cut short by the limit or the timeout that ended it.
        reason: "the logs stop in the middle of start-up",
        applies: ALWAYS,
        find: |it| {
            it.stalls
                .iter()
                .filter(|stall| stall.confidence > Confidence::Low)
                .cloned()
                .collect()
        },
    },
    Explanation {
        reason: "ranks timed out, and no line shows why",
        applies: ALWAYS,
        find: |it| collectives::timeouts(it.case),
    },
    Explanation {
        reason: "the stacks show where each rank waits, but not for whom",
        applies: ALWAYS,
        find: |it| Vec::from_iter(collectives::whereabouts(it.case)),
    },
    Explanation {
        reason: "the job stopped printing steps long before the scheduler ended it",
        applies: ALWAYS,
        find: |it| Vec::from_iter(endings::hang_before_limit(it.case)),
    },
    Explanation {
        reason: "the job was stopped from outside, with no failure before",
        applies: |it| it.was_stopped_first,
        find: |it| endings::stops(it.case),
    },
    Explanation {
        reason: "a connection to a peer broke, and no line shows why",
        applies: ALWAYS,
        find: |it| Vec::from_iter(it.lost_peer.clone()),
    },
    Explanation {
        reason: "the job was stopped from outside",
        applies: ALWAYS,
        find: |it| endings::stops(it.case),
    },
    Explanation {
        reason: "the ranks lost their connection to the rendezvous store",
        applies: ALWAYS,
        find: |it| Vec::from_iter(rendezvous::store_unreachable(it.case)),
    },
    Explanation {
        reason: "nothing shows that the job went on after this error",
        applies: |it| !it.case.went_wrong() && !it.case.finished,
        find: |it| match endings::last_warnings(it.case).is_empty() {
            true => Vec::from_iter(closing_errors::at_the_end(it.case)),
            false => Vec::new(),
        },
    },
    Explanation {
        reason: "the logs stop in the middle of start-up",
        applies: |it| !it.case.failed,
        find: |it| it.stalls.clone(),
    },
    Explanation {
        reason: "the benchmark's table of results stops early",
        applies: |it| !it.case.failed,
        find: |it| Vec::from_iter(speed::unfinished_benchmark(it.case)),
    },
    Explanation {
        reason: "nothing shows that the job went on after this warning",
        applies: |it| !it.case.went_wrong() && !it.case.finished,
        find: |it| endings::last_warnings(it.case),
    },
    Explanation {
        reason: "the logs stop where a server's ranks first talk to each other",
        applies: |it| it.case.known.hung && !it.case.ran,
        find: |it| Vec::from_iter(endings::stuck_connecting(it.case)),
    },
    Explanation {
        reason: "no other line points to a cause",
        applies: |it| it.case.went_wrong(),
        find: |it| endings::guesses(it.case),
    },
    Explanation {
        reason: "no line shows a cause",
        applies: |it| it.case.went_wrong(),
        find: |it| vec![last_words::unknown(it.case)],
    },
];

/// What several rows ask.
struct Situation<'c, 'a> {
    case: &'c Case<'a>,
    origins: Vec<Candidate<'a>>,
    stalls: Vec<Candidate<'a>>,
    lost_peer: Option<Candidate<'a>>,
    collectives: Vec<Candidate<'a>>,
    was_stopped_first: bool,
    lost_a_peer_first: bool,
}

impl<'c, 'a> Situation<'c, 'a> {
    fn new(case: &'c Case<'a>) -> Self {
        let (complaints, stops) = (peers::complaints(case), case.standing_with(Fact::Stopped));
        let was_stopped_first = !stops.is_empty() && !precedes(&complaints, &stops, STOP_SPREAD);
        let stalls = || {
            let roll_call = rendezvous::incomplete_roll_call(case).into_iter();
            roll_call.chain(silence::candidates(case)).collect()
        };
        // In a large job, these take most of the time.
        let (stalls, counted) = rayon::join(stalls, || collectives::by_counted_calls(case));
        let laggards = collectives::laggards(counted.as_ref());
        let (lost_peer, (collectives, origins)) = rayon::join(
            || peers::lost_peer(case, &laggards),
            || {
                (
                    collectives::candidates(case, counted),
                    origins::candidates(case),
                )
            },
        );
        Self {
            case,
            origins,
            stalls,
            lost_peer,
            collectives,
            was_stopped_first,
            lost_a_peer_first: !was_stopped_first && lost_before_timeouts(case, &complaints),
        }
    }

    /// Connections were tried again, and then init went on.
    fn only_retried(&self) -> bool {
        let case = self.case;
        case.standing_with(Fact::ConnectFailed).is_empty()
            && !case.went_wrong()
            && (case.finished || case.any_init_completed())
    }

    /// The ranks of a job that is stopped while it works end at different collectives.
    fn was_only_stopped(&self) -> bool {
        self.was_stopped_first
            && !self.case.known.hung
            && self.case.standing_with(Fact::TimedOut).is_empty()
    }
}

/// The status, and every explanation with the best first. A healthy or inconclusive job has none.
pub(crate) fn judge<'a>(case: &Case<'a>) -> (Status, Vec<Candidate<'a>>) {
    // A pipeline into `tee` exits with 0 too, so that status does not outweigh a fatal error.
    if !case.went_wrong() && (case.known.exited_well() || case.is_growing()) {
        return without_failure(case);
    }
    let is_running = match case.watched {
        Some(Watched::Advancing) => true,
        Some(Watched::Moving) => !collectives::ras_shows_a_wait(case),
        _ => false,
    };
    if is_running && !case.went_wrong() {
        return without_failure(case);
    }
    let mut candidates = explanations(case);
    let Some(best) = candidates.first() else {
        return without_failure(case);
    };
    let is_fragment =
        !case.went_wrong() && best.is(Raised::StuckInInit) && case.job.communicators.is_empty();
    if is_fragment && network::degraded(case).is_some() {
        return without_failure(case);
    }
    // A library's error with nothing after it is the only candidate that needs no other sign of failure.
    let has_ended =
        case.failed || best.is(Raised::UnknownWarning) || best.rule.has(Trait::LoggedError);
    if let Some(teardown) = endings::teardown(case, best) {
        candidates.insert(0, teardown);
    }
    (
        if has_ended && !case.known.hung {
            Status::Failed
        } else {
            Status::Hung
        },
        candidates,
    )
}

fn explanations<'a>(case: &Case<'a>) -> Vec<Candidate<'a>> {
    let situation = Situation::new(case);
    let mut candidates = Vec::new();
    for row in ORDER.iter().filter(|row| (row.applies)(&situation)) {
        let with_reason = |it: Candidate<'a>| {
            if it.reason.is_empty() {
                Candidate {
                    reason: row.reason,
                    ..it
                }
            } else {
                it
            }
        };
        candidates.extend((row.find)(&situation).into_iter().map(with_reason));
    }
    candidates
        .into_iter()
        .unique_by(|candidate| candidate.rule.id())
        .collect()
}

fn without_failure<'a>(case: &Case<'a>) -> (Status, Vec<Candidate<'a>>) {
    let job = case.job;
    let shows_a_job = job.is_rerun
        || job.entries.iter().any(Entry::shows_a_job)
        || job
            .with_fact(Fact::Progress)
            .filter_map(Entry::progress)
            .any(|it| it.has_loss && it.count.is_some())
        || job.with_fact(Fact::Progress).count() >= PROGRESS_OF_A_JOB
        || job.work.has_begun() && !job.finishes.is_empty()
        || !job.dumps.is_empty()
        || !job.stacks.is_empty()
        || !job.calls.is_empty()
        || case.measures.pace.has_times
        || !case.measures.benchmarks.is_empty();
    // A fallback to sockets explains a slow benchmark.
    let slow = network::degraded(case)
        .into_iter()
        .chain(speed::candidates(case));
    let slow = slow.map(|it| Candidate {
        reason: "the job did not fail, and this slows it",
        ..it
    });
    match Some(slow.collect_vec()).filter(|slow| !slow.is_empty()) {
        Some(slow) => (Status::Degraded, slow),
        None if case.watched == Some(Watched::Unclear) => (Status::Inconclusive, Vec::new()),
        None if shows_a_job || case.known.exited_well() => (Status::Healthy, Vec::new()),
        None => (Status::Inconclusive, Vec::new()),
    }
}

/// The errors that may have started elsewhere and have no analysis of their own.
fn symptoms<'a>(case: &Case<'a>) -> Vec<Candidate<'a>> {
    let is_plain = |entry: &&Entry| {
        entry.role() == Some(Role::Symptom)
            && matches!(
                entry.fact(),
                None | Some(Fact::Waiting | Fact::Truncated | Fact::WorkersDone)
            )
    };
    // A wait in the start-up of a job that then ran has ended.
    let is_current =
        |entry: &&Entry| !entry.is(Fact::Waiting) || !case.ran || entry.has(Trait::Collective);
    let mut candidates = candidates_of(case, case.standing().filter(is_plain).filter(is_current));
    // A check that fails beside a library's error has failed because of it.
    let check = candidates.first().filter(|it| it.rule.has(Trait::Unread));
    let logged = check.and_then(|it| closing_errors::logged_beside(case, it.cause_entry()?));
    candidates.splice(..0, logged);
    // Until something gives up, a wait in start-up may be for a model that loads slowly.
    if !case.went_wrong() && !case.ran && !case.job.shows(Fact::Serving) {
        candidates
            .iter_mut()
            .filter(|wait| wait.culprits.is_empty())
            .for_each(|wait| wait.confidence = Confidence::Low);
    }
    // The ranks that a hang in init lacks are named by their own lines, where a timeout only counts them.
    let names_nobody = candidates
        .first()
        .is_some_and(|candidate| candidate.culprits.is_empty());
    rendezvous::incomplete_roll_call(case)
        .filter(|_| names_nobody)
        .into_iter()
        .chain(candidates)
        .collect()
}

/// Whether one of `earlier` comes before all of `later` in its log, by `margin` seconds if both have times.
fn precedes(earlier: &[&Entry], later: &[&Entry], margin: i64) -> bool {
    let firsts: FxHashMap<_, &Entry> = later
        .iter()
        .rev()
        .map(|entry| (entry.log(), *entry))
        .collect();
    earlier.iter().any(|entry| {
        let Some(first) = firsts.get(&entry.log()) else {
            return false;
        };
        entry.line < first.line
            && first
                .time()
                .zip(entry.time())
                .is_none_or(|(then, now)| then.seconds_after(now) >= margin)
    })
}

/// A rank that times out aborts, and its peers then lose it. So a lost peer is the start only if it came first.
fn lost_before_timeouts(case: &Case, lost: &[&Entry]) -> bool {
    let first_lost: FxHashMap<_, u64> = lost
        .iter()
        .rev()
        .map(|entry| (entry.log(), entry.line))
        .collect();
    let is_after_a_loss = |timeout: &&Entry| {
        first_lost
            .get(&timeout.log())
            .is_some_and(|line| *line < timeout.line)
    };
    case.standing_with(Fact::TimedOut)
        .iter()
        .all(is_after_a_loss)
}
