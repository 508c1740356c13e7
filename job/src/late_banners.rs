//! Before PyTorch 1.9, `torch.distributed.launch` printed its banner to standard output, which Python holds back until
//! the launcher exits. There it ends a launch, and starts none.

use triage_corpus::Fact;

use crate::entry::Entry;

/// A row of stars parts the banner from what stands before it, and another from what follows.
const LINES_TO_A_NEIGHBOUR: u64 = 2;

/// `entries` are those of one file.
pub(crate) fn remove(entries: &mut Vec<Entry>) {
    let is_late = |at: &usize| {
        let banner = &entries[*at];
        let mut before = entries[..*at].iter().rev().filter(|it| !it.is_output());
        let mut after = entries[at + 1..].iter().filter(|it| !it.is_output());
        let kills_its_workers = |next: &Entry| {
            next.is(Fact::Stopping)
                && !next.is_logged_with_a_time()
                && next.line <= banner.line + LINES_TO_A_NEIGHBOUR
        };
        banner.is(Fact::Launched)
            && !banner.is_logged_with_a_time()
            && (before.next().is_some_and(ended_the_old_launcher)
                || after.next().is_some_and(kills_its_workers))
    };
    let late: Vec<_> = (0..entries.len()).filter(is_late).collect();
    let mut indices = 0..;
    entries.retain(|_| {
        indices
            .next()
            .is_some_and(|at| late.binary_search(&at).is_err())
    });
}

/// Since 1.9, `launch.py` only calls `run.py`.
fn ended_the_old_launcher(entry: &Entry) -> bool {
    entry.exception().is_some_and(|exception| {
        let passes = |file| exception.lines.iter().any(|it| it.text.contains(file));
        passes("torch/distributed/launch.py") && !passes("torch/distributed/run.py")
    })
}
