//! Reads the outline of some files from their kept lines.

use std::collections::BTreeMap;

use rayon::prelude::*;
use triage_corpus::{Corpus, Fact, Hit, Role};
use triage_input::Held;
use triage_parser::{
    MAX_RANKS, Message, Shape, Time,
    clocks::Clocks,
    dump::Dump,
    messages,
    nccl::{self, CommPhase, Event},
    python, ras, scheduler, torchrun,
};
use triage_scan::{Excerpt, hit_of};

use super::{
    names,
    outline::{Holder, Outline, Span, hash},
};

/// The files of a large job are read so many at a time, on every core.
const BATCH: usize = 32;
/// Words in the names of files that hold what a tool said about a host or a job, and not what the job said.
const TOOLS: &[&str] = &[
    "backtraces",
    "dmesg",
    "events",
    "gdb",
    "ibstat",
    "journal",
    "journalctl",
    "kern",
    "messages",
    "pods",
    "pyspy",
    "ras",
    "smi",
    "spy",
    "stack",
    "stacks",
    "syslog",
];
/// Words in the names of files that hold one part of a job.
const PARTS: &[&str] = &[
    "agent",
    "head",
    "host",
    "master",
    "node",
    "pod",
    "rank",
    "worker",
    "workerlog",
];
/// The endings of programs, settings and tables, which lie among logs.
const NOT_LOGS: &[&str] = &[
    "csv", "ipynb", "md", "py", "sbatch", "sh", "slurm", "toml", "yaml", "yml",
];

/// The outline of the `chosen` files together. `clocks` are those of all `files`.
pub(super) fn outline(
    corpus: &Corpus,
    files: &[Held],
    chosen: &[usize],
    clocks: &[Clocks],
) -> Outline {
    let read = |batch: &[usize]| {
        let mut reader = Reader {
            corpus,
            outline: Outline::default(),
            clocks: Clocks::default(),
            largest: BTreeMap::new(),
            largest_size: 1,
            summary: (None, None),
        };
        batch
            .iter()
            .for_each(|file| reader.read_file(&files[*file].open(), clocks[*file]));
        reader.finish()
    };
    let join = |mut first: Outline, second: Outline| {
        first.absorb(&second);
        first
    };
    chosen
        .par_chunks(BATCH)
        .map(read)
        .reduce_with(join)
        .unwrap_or_default()
}

struct Reader<'a> {
    corpus: &'a Corpus,
    outline: Outline,
    /// Of the current file.
    clocks: Clocks,
    /// The members of the largest communicator so far.
    largest: BTreeMap<u32, Holder>,
    largest_size: u32,
    /// The host and rank of the current block of torchrun's summary.
    summary: (Option<u64>, Option<u32>),
}

impl Reader<'_> {
    fn read_file(&mut self, excerpt: &Excerpt, clocks: Clocks) {
        let name = &excerpt.path[names::folder_of(&excerpt.path).len()..];
        let words = || name.split(|c: char| !c.is_ascii_alphabetic());
        let is_tools = words().any(|word| TOOLS.contains(&word));
        if name
            .rsplit_once('.')
            .is_some_and(|(_, ending)| NOT_LOGS.contains(&ending))
        {
            return;
        }
        self.outline.has_stacks |= !excerpt.stacks.is_empty();
        let dumped = excerpt.stacks.dumps.iter().filter_map(|dump| dump.pid);
        self.outline.dumped_pids.extend(dumped);
        if let Some(dump) = &excerpt.dump {
            self.outline.has_dump = true;
            if let Dump::Flight(record) = dump {
                let highest = record
                    .groups
                    .iter()
                    .filter_map(|group| group.members.last());
                let size = highest
                    .map(|(first, step, length)| first + step * (length - 1) + 1)
                    .max();
                self.outline.size = self.outline.size.max(size);
                self.outline.has_framework = true;
                self.outline
                    .error_times
                    .extend(record.last_issued_at.and_then(Time::from_epoch));
                self.outline.is_size_guessed = !record
                    .groups
                    .iter()
                    .any(|group| group.name == "0" && !group.members.is_empty());
            }
        }
        self.clocks = clocks;
        let mut shows_a_job = false;
        for message in excerpt.lines.iter().flat_map(|line| messages(&line.text)) {
            shows_a_job |= self.read(&message);
        }
        // Settings and results in JSON have fields that look like progress.
        let is_data = name.ends_with(".json") && !self.outline.has_error;
        let outline = &mut self.outline;
        outline.shows_a_job |=
            shows_a_job && !is_tools && !is_data || !outline.listed_pids.is_empty();
        outline.has_nccl_work |= excerpt.calls.iter().any(|track| track.count > 0);
        outline.has_other_output |= excerpt.last_other_line > 0;
        outline.is_named_as_part |= words().any(|word| PARTS.contains(&word))
            || names::mentions(&excerpt.path).any(|word| outline.hosts.contains(word));
    }

    /// Returns whether only a job would print this.
    fn read(&mut self, message: &Message) -> bool {
        let prefix = message.prefix;
        if let Some(host) = prefix.host {
            self.outline.host(host);
        }
        self.outline.has_tasks |= prefix.task.is_some();
        let mut is_error = false;
        match &message.shape {
            Shape::Nccl(line) => {
                self.read_nccl(line);
                if line.level != nccl::Level::Warn {
                    self.note_time(message, false);
                    return true;
                }
            }
            Shape::Summary(field) => self.read_summary(*field),
            Shape::Ras(ras::Line::Rank { pid, .. }) => _ = self.outline.listed_pids.insert(*pid),
            Shape::Watchdog(_) => is_error = true,
            Shape::Python(python::Line::Traceback(_) | python::Line::Frame { .. }) => {
                self.outline.has_framework = true
            }
            // Source code and its documentation name exceptions too.
            Shape::Python(python::Line::Exception { .. }) => {
                is_error = self.outline.has_framework || prefix.rank.is_some()
            }
            _ => {}
        }
        // Elsewhere `[rankN]:` may be a local rank that `torchrun --tee` put there.
        if let Some(rank) = prefix.rank.filter(|_| is_error || prefix.native) {
            self.outline.hold(rank, Holder::default());
        }
        let rendezvous = scheduler::rendezvous_id(message.body).map(hash);
        self.outline.rendezvous = self.outline.rendezvous.or(rendezvous);
        let hit = hit_of(self.corpus, message);
        let is_progress =
            hit.is_none() && !is_error && self.corpus.shows_progress(message.text.as_bytes());
        if is_progress
            || hit
                .as_ref()
                .is_some_and(|hit| hit.rule.fact == Some(Fact::Progress))
        {
            self.outline.has_progress = true;
            self.outline.work = Span::union(
                self.outline.work,
                self.stamp(message).map(|time| Span::at(time, true)),
            );
        }
        is_error |= hit.as_ref().is_some_and(|hit| {
            matches!(hit.rule.role, Role::Cause | Role::Symptom | Role::Fallout)
        });
        self.outline.has_error |= is_error;
        self.note_time(message, is_error);
        match hit {
            Some(hit) => self.read_hit(&hit) || is_error && hit.rule.fact != Some(Fact::Kernel),
            None => is_error || is_progress || prefix.native || prefix.agent.is_some(),
        }
    }

    fn stamp(&self, message: &Message) -> Option<Time> {
        Some(self.clocks.time_of(message)?.0)
    }

    fn note_time(&mut self, message: &Message, is_error: bool) {
        /// Enough to match a kernel's log with the jobs of its host.
        const MAX_ERROR_TIMES: usize = 256;
        let Some(time) = self.stamp(message) else {
            return;
        };
        let outline = &mut self.outline;
        outline.span = Span::union(outline.span, Some(Span::at(time, !outline.has_error)));
        if is_error
            && outline.error_times.len() < MAX_ERROR_TIMES
            && outline.error_times.last() != Some(&time)
        {
            outline.error_times.push(time);
        }
    }

    fn read_nccl(&mut self, line: &nccl::Line) {
        let host = line.writer.host.map(|host| self.outline.host(host));
        self.outline.writers.extend(line.writer.pid);
        let event = line.event();
        self.outline.has_nccl_start |=
            matches!(event, Some(Event::Bootstrap(_) | Event::Network(_)));
        let Some(Event::Comm(comm)) = event else {
            return;
        };
        self.outline.has_nccl_work |= comm.phase > CommPhase::Started;
        if comm.size > self.largest_size {
            self.largest.clear();
            self.largest_size = comm.size;
        }
        if comm.size == self.largest_size && comm.size > 1 {
            let holder = Holder {
                host,
                pid: line.writer.pid,
                device: comm.device.map(u32::from),
                comm_id: comm.id(),
            };
            self.largest.entry(comm.rank).or_insert(holder);
        }
    }

    fn read_summary(&mut self, field: torchrun::Field) {
        match field {
            torchrun::Field::Host(host) => {
                let named = Some(host).filter(|host| host.split('.').next() != Some("localhost"));
                self.summary = (named.map(|host| self.outline.host(host)), None);
            }
            torchrun::Field::Rank { global, .. } => self.summary.1 = Some(global),
            torchrun::Field::Exit { pid, .. } => {
                self.outline.named_pids.insert(pid);
                if let (host, Some(rank)) = std::mem::take(&mut self.summary) {
                    self.outline.hold(
                        rank,
                        Holder {
                            host,
                            pid: Some(pid),
                            ..Holder::default()
                        },
                    );
                }
            }
        }
    }

    /// Returns whether its fact is one of a job's life.
    fn read_hit(&mut self, hit: &Hit) -> bool {
        let number = |name| {
            hit.number(name)
                .and_then(|number| u32::try_from(number).ok())
        };
        let outline = &mut self.outline;
        let host = hit.get("host").map(|host| outline.host(host));
        outline.named_pids.extend(number("pid"));
        outline.size = outline
            .size
            .max(number("world").filter(|size| *size <= MAX_RANKS));
        match hit.rule.fact {
            Some(Fact::Waiting) => outline.has_framework = true,
            Some(Fact::Joined | Fact::Arrived) => {
                outline.has_arrival |= hit.rule.fact == Some(Fact::Arrived);
                if let Some(rank) = number("rank").filter(|rank| *rank < MAX_RANKS) {
                    outline.hold(
                        rank,
                        Holder {
                            host,
                            pid: number("pid"),
                            ..Holder::default()
                        },
                    );
                    // A benchmark's first rank lists all the ranks, each with its GPU.
                    outline.size = outline.size.max(number("gpu").map(|_| rank + 1));
                }
            }
            Some(Fact::Launched) => outline.has_launch = true,
            Some(Fact::BenchmarkLaunched | Fact::BenchmarkStarted) => {
                (outline.has_launch, outline.has_benchmark) = (true, true)
            }
            Some(Fact::Progress) => {}
            Some(Fact::Finished | Fact::SaidFinished) => outline.has_finish = true,
            _ => return false,
        }
        true
    }

    fn finish(self) -> Outline {
        let mut outline = self.outline;
        let highest = outline.ranks.keys().next_back();
        let is_world = highest.is_none_or(|rank| *rank < self.largest_size)
            && outline.size.is_none_or(|size| size <= self.largest_size);
        if is_world && !self.largest.is_empty() {
            outline.is_size_guessed = outline.size.is_none();
            outline.size = Some(self.largest_size);
            outline.ranks.extend(self.largest);
        }
        outline
    }
}
