//! Puts the lines of stack dumps together, for each writer apart.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use triage_parser::stack::{Frame, Thread as Heading};

use super::{
    MAX_FRAMES, ProcessKey, StackDump, Stacks, Store, Thread,
    said::{Piece, Said},
};
use crate::Line;

/// So many other lines may stand between two lines of dumps.
pub(crate) const MAX_GAP: u64 = 16;
/// faulthandler prints no more of one thread.
const FAULTHANDLER_DEPTH: usize = 100;
const MAX_OPEN_THREADS: usize = 1024;

/// A line that has the shape of part of a dump.
pub(crate) struct StackLine {
    pub number: u64,
    pub offset: u64,
    pub said: Arc<Said>,
}

/// A dump that more lines may belong to.
#[derive(Default)]
struct Open {
    /// With its offset in the file.
    heading: Option<(u64, Line)>,
    dump: StackDump,
    threads: Vec<(Heading, Thread)>,
    /// It is torn, or of a process that crashed and so was not hanging.
    is_spoilt: bool,
    is_watched: bool,
}

#[derive(Default)]
pub(crate) struct Assembler {
    open: FxHashMap<u64, Open>,
    last_line: Option<u64>,
    headings: FxHashMap<ProcessKey, (u64, Line)>,
    store: Store,
}

impl Assembler {
    /// Whether the line with this number is near enough to the last dump to belong to it.
    pub(crate) fn reaches(&self, number: u64) -> bool {
        self.last_line.is_some_and(|last| number <= last + MAX_GAP)
    }

    pub(crate) fn push(&mut self, line: &StackLine) {
        let said = &*line.said;
        if !self.reaches(line.number) {
            self.close_all();
            if !said.opens {
                return;
            }
        }
        self.last_line = Some(line.number);
        if self
            .open
            .get(&said.writer)
            .is_some_and(|open| open.ends_before(&said.piece))
        {
            self.close(said.writer);
        }
        if said.opens {
            self.open.entry(said.writer).or_default();
        }
        if let Some(open) = self.open.get_mut(&said.writer) {
            open.add(line);
        }
    }

    /// The dumps, their headings with their offsets, and whether all were kept.
    pub(crate) fn finish(mut self) -> (Stacks, Vec<(u64, Line)>, bool) {
        self.close_all();
        let is_whole = !self.store.is_full;
        (
            self.store.finish(),
            self.headings.into_values().collect(),
            is_whole,
        )
    }

    fn close_all(&mut self) {
        let writers: Vec<_> = self.open.keys().copied().collect();
        writers.into_iter().for_each(|writer| self.close(writer));
        self.open.shrink_to(16);
    }

    fn close(&mut self, writer: u64) {
        let Some(mut open) = self.open.remove(&writer) else {
            return;
        };
        let main = open.main_thread();
        let has_frames = main.is_some_and(|main| !open.threads[main].1.frames.is_empty());
        let Some(heading) = open
            .heading
            .filter(|_| !open.is_spoilt && (has_frames || open.is_watched))
        else {
            return;
        };
        if let Some(main) = main {
            open.threads.swap(0, main);
        }
        let id = match (open.dump.pid, open.threads.first()) {
            (Some(pid), _) => pid.into(),
            (None, Some((Heading::Faulthandler(address @ 1..), _))) => *address,
            (None, _) => heading.0,
        };
        open.dump.heading = Some(heading.1.number);
        let threads = open.threads.into_iter().map(|(_, thread)| thread);
        if self.store.add((writer, id), open.dump, threads) {
            self.headings.insert((writer, id), heading);
        }
    }
}

impl Open {
    fn is_main(&self, (heading, thread): &(Heading, Thread)) -> bool {
        let is_root = |frame: &Arc<Frame>| {
            frame.function.contains("module")
                && ["<module>", "_run_module_as_main"].contains(&frame.name())
        };
        let starts_program = thread.frames.last().is_some_and(is_root);
        match *heading {
            Heading::PySpy { id, main, .. } => {
                main || id.is_some() && id == self.dump.pid || starts_program
            }
            Heading::Gdb { main, .. } => main,
            Heading::Faulthandler(_) => starts_program || thread.frames.len() >= FAULTHANDLER_DEPTH,
        }
    }

    fn main_thread(&self) -> Option<usize> {
        let known = self.threads.iter().position(|thread| self.is_main(thread));
        // The others list the main thread last, so a dump that lacks it was cut.
        let is_py_spys = matches!(self.threads.first(), Some((Heading::PySpy { .. }, _)));
        known.or(is_py_spys.then_some(0))
    }

    fn ends_before(&self, piece: &Piece) -> bool {
        let last = self.threads.last();
        let is_past_main = || last.is_some_and(|last| self.is_main(last));
        match piece {
            Piece::Process(_) | Piece::Watch { .. } | Piece::Crash => true,
            Piece::Thread(Heading::PySpy { main, .. }) => {
                *main && self.threads.iter().any(|thread| self.is_main(thread))
            }
            Piece::Thread(_) => is_past_main() || matches!(last, Some((Heading::PySpy { .. }, _))),
            Piece::Frame(Some(0), _) => last.is_some_and(|(_, thread)| !thread.frames.is_empty()),
            Piece::Torn => is_past_main() && self.is_faulthandlers(),
            _ => false,
        }
    }

    fn is_faulthandlers(&self) -> bool {
        matches!(self.threads.last(), Some((Heading::Faulthandler(_), _)))
    }

    fn add(&mut self, line: &StackLine) {
        match line.said.piece {
            Piece::Process(pid) => self.name(Some(pid), line),
            Piece::Watch { pid, parent } => {
                self.name(Some(pid), line);
                (self.dump.parent, self.is_watched) = (parent, true);
            }
            Piece::Parent(pid) => self.dump.parent = Some(pid),
            Piece::Detached(pid) => self.dump.pid = Some(pid),
            Piece::Crash => self.is_spoilt = true,
            Piece::Torn => self.is_spoilt |= self.is_faulthandlers(),
            Piece::Thread(heading) => self.start_thread(heading, line),
            Piece::Frame(depth, ref frame) => {
                // A plain `bt` has no heading.
                if depth == Some(0) && self.threads.is_empty() {
                    self.start_thread(Heading::Gdb { id: 0, main: true }, line);
                }
                self.add_frame(frame.clone(), line);
            }
            Piece::Filler => {}
        }
    }

    fn name(&mut self, pid: Option<u32>, line: &StackLine) {
        let heading = Line {
            number: line.number,
            text: line.said.text.clone(),
            count: 1,
        };
        (self.dump.pid, self.heading) = (pid, Some((line.offset, heading)));
    }

    fn start_thread(&mut self, heading: Heading, line: &StackLine) {
        let mut thread = Thread::default();
        match heading {
            Heading::PySpy { id, active, .. } => {
                thread.active = Some(active);
                if self.heading.is_none() {
                    self.name(id, line);
                }
            }
            Heading::Gdb { id, main: true } => self.name(Some(id).filter(|id| *id > 0), line),
            Heading::Gdb { .. } => {}
            Heading::Faulthandler(_) => self.name(None, line),
        }
        self.threads.truncate(MAX_OPEN_THREADS - 1);
        self.threads.push((heading, thread));
    }

    fn add_frame(&mut self, frame: Arc<Frame>, line: &StackLine) {
        let Some((_, thread)) = self.threads.last_mut() else {
            return;
        };
        // A script starts once, so these are the whole lines of two processes.
        self.is_spoilt |= thread.frames.last() == Some(&frame) && frame.name() == "<module>";
        if thread.frames.len() < MAX_FRAMES {
            thread.frames.push(frame);
            thread.lines.push(line.number);
        }
    }
}
