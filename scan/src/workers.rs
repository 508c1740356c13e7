//! Shares the chunks of one stream among threads.
//!
//! To learn a log's lines costs a thread more than to read many chunks of them. So threads join one at a time, each
//! with the tools that an earlier file left, or else with what the one that called it has learned.

use std::{
    io::Read,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use rayon::Scope;

use crate::{
    Scanner,
    chunks::{Buffer, Chunks},
    merge::Merger,
    sift::{Known, margin::Margin, readings, sift},
};

/// So many chunks are read before a second thread joins.
const READ_ALONE: usize = 2;

pub(crate) type Tools = (Buffer, Known);

struct Workers<'a, R> {
    scanner: &'a Scanner<'a>,
    margin: &'a Margin,
    chunks: Mutex<&'a mut Chunks<R>>,
    merger: Mutex<Merger>,
    has_enough_rows: AtomicBool,
    /// The number of a chunk that is known to start outside any stack dump.
    outside_dumps: AtomicUsize,
    called: AtomicUsize,
}

/// Sifts all `chunks`, and leaves the `tools` among the scanner's spare ones.
pub(crate) fn merged<R: Read + Send>(
    scanner: &Scanner,
    margin: &Margin,
    chunks: &mut Chunks<R>,
    tools: Tools,
) -> Merger {
    let workers = Workers {
        scanner,
        margin,
        chunks: Mutex::new(chunks),
        merger: Mutex::default(),
        has_enough_rows: false.into(),
        outside_dumps: 0.into(),
        called: 1.into(),
    };
    rayon::in_place_scope(|scope| workers.work(scope, tools));
    workers.merger.into_inner().expect("no merge panics")
}

impl<R: Read + Send> Workers<'_, R> {
    fn work<'s>(&'s self, scope: &Scope<'s>, (mut buffer, mut known): Tools) {
        let next = |buffer: &mut Buffer| {
            self.chunks
                .lock()
                .expect("no reader panics")
                .read_into(buffer)
        };
        while let Some(chunk) = next(&mut buffer) {
            if self.scanner.tuned && self.has_enough_rows.load(Relaxed) {
                known.skip_benchmarks();
            }
            let starts_outside_dumps = || self.outside_dumps.load(Relaxed) == chunk.number;
            let sifted = sift(
                self.scanner,
                self.margin,
                &mut known,
                (&buffer, &chunk),
                starts_outside_dumps,
            );
            let mut merger = self.merger();
            merger.add(chunk.number, sifted);
            self.has_enough_rows
                .store(readings::has_enough_rows(&merger.readings), Relaxed);
            if let Some(next) = merger.next_outside_dumps().filter(|_| self.scanner.tuned) {
                self.outside_dumps.store(next, Relaxed);
            }
            drop(merger);
            if chunk.number + 1 >= READ_ALONE
                && !chunk.is_last
                && self.called.fetch_add(1, Relaxed) < rayon::current_num_threads()
            {
                let spare = self.scanner.spare().pop();
                let tools = spare.unwrap_or_else(|| (Buffer::default(), known.fork()));
                scope.spawn(|scope| self.work(scope, tools));
            }
        }
        let late = known.end_file();
        self.merger().late.extend(late);
        self.scanner.spare().push((buffer, known));
    }

    fn merger(&self) -> MutexGuard<'_, Merger> {
        self.merger.lock().expect("no merge panics")
    }
}
