//! The stack dumps in one file: the last of each process, with equal stacks stored once.

pub(crate) mod assemble;
pub(crate) mod said;

use std::{borrow::Cow, sync::Arc};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use triage_parser::stack::{Frame, json};

use crate::mask_secrets;

/// How much memory the different stacks of one file may take.
const BUDGET: usize = 128 << 20;
/// What a frame costs besides its text.
const FRAME_COST: usize = 100;
/// Of a deeper stack, the innermost frames are kept.
const MAX_FRAMES: usize = 256;
/// Of threads that stand in different places.
const MAX_THREADS: usize = 32;
const MAX_PROCESSES: usize = 1 << 19;
pub(crate) const TOO_MANY: &str = "too many different stacks: the first were kept";

/// The stack dumps in one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stacks {
    /// Each different stack, with its innermost frame first.
    pub traces: Vec<Vec<Frame>>,
    /// In the order of the file.
    pub dumps: Vec<StackDump>,
}

/// The last dump of one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackDump {
    /// The kept line that tells whose it is. JSON has none.
    pub heading: Option<u64>,
    /// faulthandler prints none.
    pub pid: Option<u32>,
    /// The pid of the process that started this one.
    pub parent: Option<u32>,
    /// The main thread first. There are none where `live` could not read them.
    pub threads: Vec<ThreadDump>,
    /// Whether the main thread was elsewhere in the dump before, if there was one.
    pub moved: Option<bool>,
}

/// One thread in a dump.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadDump {
    /// Its index in [`Stacks::traces`].
    pub trace: usize,
    /// The line of each frame. JSON has none.
    pub lines: Vec<u64>,
    /// Whether it was on a CPU, which only py-spy says.
    pub active: Option<bool>,
}

impl Stacks {
    /// Whether the file holds no dump.
    pub fn is_empty(&self) -> bool {
        self.dumps.is_empty()
    }

    pub(crate) fn is_sound(&self, line_count: u64) -> bool {
        let mut threads = self.dumps.iter().flat_map(|dump| &dump.threads);
        threads.all(|thread| {
            let trace = self.traces.get(thread.trace);
            trace.is_some_and(|frames| !frames.is_empty())
                && thread.lines.iter().all(|line| *line <= line_count)
        })
    }

    pub(crate) fn mask_secrets(&mut self) {
        let frames = self.traces.iter_mut().flatten();
        let texts = frames.flat_map(|frame| {
            let Frame {
                function,
                file,
                source,
                ..
            } = frame;
            [function, file].into_iter().chain(source)
        });
        for text in texts {
            if let Cow::Owned(masked) = mask_secrets(text) {
                *text = masked;
            }
        }
    }

    /// Reads py-spy's JSON, and says why if it could not read it all.
    pub(crate) fn from_json(bytes: &[u8]) -> (Self, Option<String>) {
        let (mut store, mut problem) = (Store::default(), None);
        for dump in json::parse(bytes) {
            let mut threads = dump.unwrap_or_else(|error| {
                problem = Some(error);
                Vec::new()
            });
            threads.sort_by_key(|thread| !thread.is_main());
            let Some(pid) = threads.first().map(|thread| thread.pid) else {
                continue;
            };
            let threads = threads.into_iter().map(|thread| Thread {
                active: Some(thread.active),
                frames: thread.into_frames().into_iter().map(shared).collect(),
                lines: Vec::new(),
            });
            let dump = StackDump {
                pid: Some(pid),
                ..StackDump::default()
            };
            store.add((0, pid.into()), dump, threads);
        }
        let problem = problem.or(store.is_full.then(|| TOO_MANY.into()));
        (store.finish(), problem)
    }
}

/// A thread whose frames are not stored yet.
#[derive(Default)]
struct Thread {
    frames: Vec<Arc<Frame>>,
    lines: Vec<u64>,
    active: Option<bool>,
}

/// A frame as processes have it in common. An address without a symbol differs from one to the next.
fn shared(mut frame: Frame) -> Arc<Frame> {
    if frame.function.starts_with("0x") {
        frame.function = "??".into();
    }
    frame.into()
}

/// A writer's labels, and a pid or else the address of the main thread.
type ProcessKey = (u64, u64);

#[derive(Default)]
struct Store {
    traces: FxHashMap<Vec<Arc<Frame>>, usize>,
    places: FxHashMap<ProcessKey, usize>,
    dumps: Vec<StackDump>,
    spent: usize,
    is_full: bool,
}

impl Store {
    /// `threads` start with the main one. Returns whether the dump was kept.
    fn add(
        &mut self,
        key: ProcessKey,
        mut dump: StackDump,
        threads: impl Iterator<Item = Thread>,
    ) -> bool {
        for thread in threads.filter(|thread| !thread.frames.is_empty()) {
            let Some(thread) = self.store(thread) else {
                self.is_full = true;
                return false;
            };
            if dump.threads.iter().all(|kept| kept.trace != thread.trace) {
                dump.threads.push(thread);
            }
            if dump.threads.len() == MAX_THREADS {
                break;
            }
        }
        if let Some(place) = self.places.get(&key) {
            let main = |dump: &StackDump| dump.threads.first().map(|thread| thread.trace);
            dump.moved = Some(main(&self.dumps[*place]) != main(&dump));
            self.dumps[*place] = dump;
        } else if self.dumps.len() < MAX_PROCESSES {
            self.places.insert(key, self.dumps.len());
            self.dumps.push(dump);
        } else {
            self.is_full = true;
            return false;
        }
        true
    }

    fn store(
        &mut self,
        Thread {
            mut frames,
            lines,
            active,
        }: Thread,
    ) -> Option<ThreadDump> {
        frames.truncate(MAX_FRAMES);
        let trace = match self.traces.get(&frames) {
            Some(trace) => *trace,
            None if self.spent > BUDGET => return None,
            None => {
                let cost =
                    |frame: &Arc<Frame>| frame.function.len() + frame.file.len() + FRAME_COST;
                self.spent += frames.iter().map(cost).sum::<usize>();
                self.traces.insert(frames, self.traces.len());
                self.traces.len() - 1
            }
        };
        Some(ThreadDump {
            trace,
            lines,
            active,
        })
    }

    /// Leaves out the stacks that only replaced dumps had.
    fn finish(mut self) -> Stacks {
        let mut all: FxHashMap<_, _> = self
            .traces
            .into_iter()
            .map(|(frames, index)| (index, frames))
            .collect();
        let (mut traces, mut new_indices) = (Vec::new(), FxHashMap::default());
        self.dumps.sort_by_key(|dump| dump.heading);
        for thread in self.dumps.iter_mut().flat_map(|dump| &mut dump.threads) {
            thread.trace = *new_indices.entry(thread.trace).or_insert_with(|| {
                let frames = all.remove(&thread.trace).into_iter().flatten();
                traces.push(frames.map(Arc::unwrap_or_clone).collect());
                traces.len() - 1
            });
        }
        let mut stacks = Stacks {
            traces,
            dumps: self.dumps,
        };
        stacks.mask_secrets();
        stacks
    }
}

#[cfg(test)]
mod tests;
