//! A message, with what is known of its writer and its meaning.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use triage_corpus::{Fact, Hit, Raised, Role, Rule, Trait};
use triage_parser::{
    MAX_RANKS, Seat, Supervisor, Time,
    clocks::Clock,
    nccl::{Event, Trace},
    progress::Progress,
    python::Frame,
    ras, watchdog,
};

use crate::identity::Identity;

/// An index into [`crate::Job::processes`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId(pub(crate) u32);

impl ProcessId {
    /// Its place there.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A file, and which of the logs that were joined into it. Within one, lines stand in the order of their writing.
pub type LogId = (usize, u32);

/// The lines of one log that carry the same launcher labels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stream<'a> {
    /// An index into [`crate::Job::files`].
    pub file: usize,
    /// Counts the logs that were joined into the file, one after another.
    pub part: u32,
    /// srun's or mpirun's label.
    pub task: Option<u32>,
    /// pdsh's or Ray's label.
    pub host: Option<&'a str>,
    /// See [`triage_parser::Prefix::source`].
    pub source: Option<&'a str>,
}

/// What the lines of one writer share, stored once. Identity is resolved on these and not on lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Writer<'a> {
    /// Where its lines are.
    pub stream: Stream<'a>,
    /// The process that they are about.
    pub who: Identity<'a>,
    /// The same process, once all files are read.
    pub process: ProcessId,
    /// The launcher or scheduler that wrote them.
    pub supervisor: Option<Supervisor>,
    /// The one whose label they carry.
    pub labelled_by: Option<Supervisor>,
    /// The torchrun agent that wrote them.
    pub agent: Option<u64>,
    /// The rank that PyTorch's watchdog gives itself, which is global only in the world group.
    pub watchdog_rank: Option<u32>,
    /// Their label of an inference engine, if their own file does not give the sizes that make it a rank.
    pub(crate) seat: Option<Seat>,
    /// NCCL wrote them.
    pub is_nccl: bool,
    /// They are from a kernel's log.
    pub is_kernel: bool,
    /// PyTorch put the global rank before them.
    pub has_rank_prefix: bool,
    /// The host is one that the message names, and not that of a label.
    pub names_its_host: bool,
    /// Other output stands before the message on its line, and may stick to the host's name.
    pub is_glued: bool,
    /// It called its host `localhost`, which may be any.
    pub(crate) is_on_localhost: bool,
    /// `kubectl` labelled them.
    pub is_from_a_pod: bool,
    /// Relayed by Ray, late, and without the similar lines of other ranks.
    pub is_relayed: bool,
}

/// Few writers differ only in the other fields.
impl Hash for Writer<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (
            self.stream,
            self.who,
            self.agent,
            self.watchdog_rank,
            self.seat,
        )
            .hash(state);
    }
}

/// One message.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// Who wrote it.
    pub writer: Arc<Writer<'a>>,
    /// Its line in its file.
    pub line: u64,
    /// With its prefixes, as it is quoted. The reasoning does not search it.
    pub text: &'a str,
    /// Any time on the line. Behind a collector's, it is moved to the collector's time zone.
    pub stamp: Option<Time>,
    /// Who gave that time.
    pub(crate) clock: Option<Clock>,
    /// What the grammars found.
    pub content: Content<'a>,
    /// The rule that speaks for it. Most entries of a large job have none.
    pub hit: Option<Arc<Hit<'a>>>,
    /// What became of the exception that it is, or is a line of.
    pub fate: Option<Fate>,
    /// Its logger filed it below error level.
    pub is_mild: bool,
    /// Its line stands for others like it too, which were not kept.
    pub is_folded: bool,
    /// It is a WARN that PyTorch has repeated after `Last error:`.
    pub is_quoted: bool,
}

/// The entries of each of so many files, which may be none.
pub(crate) fn by_file<'e, 'a>(
    mut entries: &'e mut [Entry<'a>],
    files: usize,
) -> Vec<&'e mut [Entry<'a>]> {
    let take = |file| {
        let count = entries
            .iter()
            .take_while(|entry| entry.file() == file)
            .count();
        entries.split_off_mut(..count).expect("they were counted")
    };
    (0..files).map(take).collect()
}

/// What a message is, by its shape.
#[derive(Clone, Debug)]
pub enum Content<'a> {
    /// One of NCCL's INFO lines that describe a job.
    Event(Event<'a>),
    /// A NCCL WARN.
    Warning {
        /// Without its header.
        message: &'a str,
        /// The back-trace that followed it.
        trace: Box<[Trace<'a>]>,
    },
    /// A piece of a COLL line, with its communicator's address if that is left.
    TornCall(Option<u64>),
    /// What PyTorch says of a collective that did not finish.
    Watchdog(Box<watchdog::Line<'a>>),
    /// A Python exception.
    Exception(Box<Exception<'a>>),
    /// A line of a RAS report.
    Ras(Box<ras::Line<'a>>),
    /// A block of torchrun's failure summary.
    Summary,
    /// A line of progress.
    Progress(Box<Progress>),
    /// Something that only its rule, or the header of PyTorch's logger, tells from ordinary output.
    Other,
    /// Ordinary output, without its prefixes.
    Output(&'a str),
}

/// A Python exception with its traceback.
#[derive(Clone, Debug, Default)]
pub struct Exception<'a> {
    /// Its class, without the module.
    pub name: &'a str,
    /// The class and the first line of the message.
    pub text: &'a str,
    /// The other lines of the message.
    pub further_lines: Vec<&'a str>,
    /// The frames of the user's own code, the outermost first.
    pub own_frames: Vec<Frame<'a>>,
    /// The file of the program that was run, which is that of the first frame at a module's top level.
    pub script: Option<&'a str>,
    /// The frame that raised it.
    pub innermost_frame: Option<Frame<'a>>,
    /// How many frames it has in all.
    pub depth: usize,
    /// The source line that raised it.
    pub source: Option<&'a str>,
    /// All its lines that were kept, with those of the exceptions that led to it.
    pub lines: Vec<TracebackLine<'a>>,
}

impl<'a> Exception<'a> {
    /// The package that defines its class, where Python prints one.
    pub fn module(&self) -> Option<&'a str> {
        let (path, _) = self.text.split_once(self.name)?;
        let (package, _) = path.split_once('.')?;
        Some(package).filter(|package| !package.starts_with('_'))
    }

    /// Whether its message so far ends in a colon.
    pub(crate) fn announces_more(&self) -> bool {
        self.further_lines
            .last()
            .unwrap_or(&self.text)
            .ends_with(':')
    }

    /// Whether a program failed while it imported its modules, and so did no work.
    pub fn is_failed_import(&self) -> bool {
        matches!(self.name, "ImportError" | "ModuleNotFoundError")
            && self.own_frames.iter().all(Frame::is_module_level)
    }
}

/// One line of a traceback or of its message.
#[derive(Clone, Copy, Debug)]
pub struct TracebackLine<'a> {
    /// Its line in its file.
    pub number: u64,
    /// With its prefixes and its indentation.
    pub text: &'a str,
    /// It is a frame of the user's own code.
    pub is_own_code: bool,
}

/// What became of a Python exception.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    /// It ended a rank: PyTorch put the rank before its traceback, or a launcher quotes it.
    EndedRank,
    /// It ended some process, which may be a rank or any other program of the batch script.
    EndedProcess,
    /// There is no traceback to tell by.
    #[default]
    Unknown,
    /// Its traceback starts inside a function, where the program caught it. The program may have exited then.
    Caught,
    /// It ended a thread or a worker, as the death of their parent does too.
    EndedHelper,
    /// Python or the logger says that it is not fatal.
    Ignored,
}

impl<'a> Entry<'a> {
    /// The process that it is about.
    pub fn who(&self) -> Identity<'a> {
        self.writer.who
    }

    /// The writer's own time, by which errors on different hosts are ordered.
    pub fn time(&self) -> Option<Time> {
        match self.clock? {
            Clock::Writer(added) => Some(self.stamp?.in_zone(-added)),
            Clock::Logger | Clock::Collector => None,
        }
    }

    /// Whether it had a time before any collector got it.
    pub(crate) fn is_logged_with_a_time(&self) -> bool {
        self.clock.is_some_and(|clock| clock != Clock::Collector)
    }

    /// The lines with the same labels.
    pub fn stream(&self) -> Stream<'a> {
        self.writer.stream
    }

    /// An index into [`crate::Job::files`].
    pub fn file(&self) -> usize {
        self.writer.stream.file
    }

    /// Equal for the entries whose lines were written in the order in which they stand.
    pub fn log(&self) -> LogId {
        (self.writer.stream.file, self.writer.stream.part)
    }

    /// The rule that speaks for it.
    pub fn rule(&self) -> Option<&'a Rule> {
        self.hit.as_ref().map(|hit| hit.rule)
    }

    /// What its rule says that it proves.
    pub fn role(&self) -> Option<Role> {
        self.rule().map(|rule| rule.role)
    }

    /// Its rule's fact.
    pub fn fact(&self) -> Option<Fact> {
        self.rule()?.fact
    }

    /// Whether its rule has this fact.
    pub fn is(&self, fact: Fact) -> bool {
        self.fact() == Some(fact)
    }

    /// Whether its rule or that rule's cause has this trait.
    pub fn has(&self, wanted: Trait) -> bool {
        self.rule().is_some_and(|rule| rule.has(wanted))
    }

    /// What its wording captured under this name.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.hit
            .as_ref()?
            .get(name)
            .filter(|value| !value.is_empty())
    }

    /// A captured number that is small enough to be a rank or a count of them, or a pid.
    pub fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?
            .parse()
            .ok()
            .filter(|number| *number <= MAX_RANKS || name == "pid")
    }

    /// NCCL's event.
    pub fn event(&self) -> Option<Event<'a>> {
        match self.content {
            Content::Event(event) => Some(event),
            _ => None,
        }
    }

    /// What PyTorch's watchdog says in it.
    pub fn watchdog(&self) -> Option<watchdog::Line<'a>> {
        match &self.content {
            Content::Watchdog(line) => Some(**line),
            _ => None,
        }
    }

    /// What RAS says in it.
    pub fn ras(&self) -> Option<ras::Line<'a>> {
        match &self.content {
            Content::Ras(line) => Some(**line),
            _ => None,
        }
    }

    /// What it counts, if it is a line of progress.
    pub fn progress(&self) -> Option<Progress> {
        match &self.content {
            Content::Progress(progress) => Some(**progress),
            _ => None,
        }
    }

    /// The exception whose last line it is.
    pub fn exception(&self) -> Option<&Exception<'a>> {
        match &self.content {
            Content::Exception(exception) => Some(exception),
            _ => None,
        }
    }

    /// Whether the same rule speaks for both, and they carry the same labels.
    pub fn repeats(&self, other: &Self) -> bool {
        self.stream() == other.stream() && self.rule().map(Rule::id) == other.rule().map(Rule::id)
    }

    /// Whether it says again what `first` said on the first line of their file.
    pub(crate) fn reopens(&self, first: &Self) -> bool {
        first.line == 1 && self.line > 1 && first.is_output() && first.text == self.text
    }

    /// Whether it is a Python exception that no rule knows.
    pub fn is_generic(&self) -> bool {
        self.rule()
            .is_some_and(|rule| rule.id() == Raised::PythonException.id())
    }

    /// Whether it shows a job: any program may print a bar, or say that it is done or has saved something.
    pub fn shows_a_job(&self) -> bool {
        // Any script may print a shell's complaint.
        if self.role() == Some(Role::Hint) && self.has(Trait::StartUp) && !self.has(Trait::Nccl) {
            return false;
        }
        if self.has(Trait::HostTool) {
            return false;
        }
        let may_be_anyones = matches!(
            self.fact(),
            Some(Fact::Progress | Fact::SaidFinished | Fact::Checkpoint)
        );
        !self.is_output() && !may_be_anyones
    }

    /// Whether it is output that nothing is known of.
    pub fn is_output(&self) -> bool {
        matches!(self.content, Content::Output(_))
    }

    /// Whether a launcher or scheduler wrote it, to say that a process or the job is over.
    pub fn ends_a_run(&self) -> bool {
        matches!(
            self.fact(),
            Some(Fact::Died | Fact::Exited | Fact::Stopping | Fact::Stopped | Fact::GaveUp)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_stays_small_because_the_largest_jobs_have_a_million() {
        assert!(size_of::<Entry>() <= 96, "{}", size_of::<Entry>());
    }
}
