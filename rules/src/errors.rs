//! What an error line is by itself, before anything around it is looked at.

use rustc_hash::FxHashMap;
use triage_corpus::{Confidence, Fact, Role, Trait};
use triage_job::{Content, Entry, Fate};
use triage_parser::Time;

/// A library goes on to log so many lines as it cleans up after an error.
pub(crate) const LINES_OF_A_CLEAN_UP: u64 = 8;

/// What an error has to do with how the job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relevance {
    /// Nothing takes it back or accounts for it.
    Stands,
    /// An earlier event accounts for it.
    Consequence,
    /// The job went on after it.
    Survived,
    /// It came when the work was done, or in an orderly shutdown.
    AfterWork,
    /// A kernel's line about another time, host or process.
    Unrelated,
    /// A good run printed it too.
    Usual,
}

impl Relevance {
    pub(crate) fn counts(self) -> bool {
        matches!(self, Self::Stands | Self::Consequence)
    }
}

/// An entry that looks like a failure, with its relevance.
pub(crate) type Error<'a> = (&'a Entry<'a>, Relevance);

pub(crate) fn looks_bad(entry: &Entry) -> bool {
    match entry.role() {
        Some(role) => matches!(
            role,
            Role::Cause | Role::Symptom | Role::Hint | Role::Fallout
        ),
        None => matches!(entry.content, Content::Warning { .. }),
    }
}

pub(crate) fn proves_failure(entry: &Entry) -> bool {
    match (entry.role(), &entry.content) {
        _ if entry.is(Fact::Waiting) => false,
        // A back-trace means that the error was returned to the program.
        (None | Some(Role::Hint), Content::Warning { trace, .. }) => {
            entry.is_quoted || !trace.is_empty()
        }
        (Some(Role::Hint), _) => entry.ends_a_run(),
        _ => true,
    }
}

/// Nothing that is printed later takes it back.
pub(crate) fn is_final(entry: &Entry) -> bool {
    // A shell reports the signal that ends any of its programs.
    let may_be_of_a_helper = entry.has(Trait::Signal) && entry.writer.supervisor.is_none();
    let is_fatal = matches!(entry.content, Content::Watchdog(_))
        || entry.fate == Some(Fate::EndedRank)
        || entry.ends_a_run() && !may_be_of_a_helper
        || entry.is(Fact::WatchdogStuck)
        || entry.has(Trait::Fatal);
    is_fatal && entry.fate != Some(Fate::Ignored)
}

/// The machine or its scheduler reported it, so no error of the job can have caused it.
pub(crate) fn is_machine_fault(entry: &Entry) -> bool {
    entry
        .rule()
        .is_some_and(|rule| rule.confidence == Confidence::High && rule.has(Trait::MachineFault))
}

/// Its writer was waiting for another process, or talking to one.
pub(crate) fn is_a_victims(entry: &Entry) -> bool {
    use Fact::{
        ConnectFailed, PeerLost, RetriesExceeded, StoreUnreachable, TimedOut, WatchdogStuck,
    };
    matches!(
        entry.fact(),
        Some(
            TimedOut
                | PeerLost
                | ConnectFailed
                | RetriesExceeded
                | StoreUnreachable
                | WatchdogStuck
        )
    )
}

/// The places of an error's line and of the tracebacks that lead up to it.
pub(crate) fn lines_of_chain<'a>(entry: &'a Entry) -> impl Iterator<Item = (usize, u64)> + 'a {
    let earlier = entry.exception().into_iter().flat_map(|it| &it.lines);
    let numbers = earlier.map(|line| line.number).chain([entry.line]);
    numbers.map(|number| (entry.file(), number))
}

/// Whether the job shows what a dead link does to it.
pub(crate) fn broke_a_transfer(errors: &[Error]) -> bool {
    errors
        .iter()
        .filter(|(_, relevance)| relevance.counts())
        .any(|(entry, _)| {
            matches!(
                entry.fact(),
                Some(Fact::RetriesExceeded | Fact::TimedOut | Fact::PeerLost | Fact::FabricError)
            ) || entry.has(Trait::BrokenTransfer)
        })
}

/// When the causes among some errors happened. Most have no time, and take that of the next error in their log.
pub(crate) struct CauseTimes(FxHashMap<(usize, u64), Time>);

impl CauseTimes {
    pub(crate) fn new(errors: &[Error]) -> Self {
        let (mut times, mut next) = (FxHashMap::default(), None);
        for (entry, _) in errors.iter().rev() {
            next = entry
                .time()
                .map(|time| (entry.log(), time))
                .or(next.filter(|(log, _)| *log == entry.log()));
            let of_cause = next.filter(|_| entry.role() == Some(Role::Cause));
            times.extend(of_cause.map(|(_, time)| ((entry.file(), entry.line), time)));
        }
        Self(times)
    }

    pub(crate) fn of(&self, entry: &Entry) -> Option<Time> {
        self.0.get(&(entry.file(), entry.line)).copied()
    }
}
