//! Turns one excerpt into entries, joining the lines that belong together.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_corpus::{Corpus, Fact, Hit, Raised, Role, Rule, Trait};
use triage_parser::{
    Seat, Shape, Supervisor, Time,
    clocks::Clocks,
    memory::MemoryHolder,
    nccl::{self, Event, Level},
    progress::{Progress, Style},
    python, rank_list, remarks, torchrun, watchdog,
};
use triage_scan::{Excerpt, Line, repeated_lines};

use crate::{
    engine::Engine,
    entry::{Content, Entry, Fate, Stream, TracebackLine, Writer},
    identity::{Identity, short_name},
    late_banners,
    logged_traceback::LoggedTraceback,
    own_report,
    parsed::{Parsed, Parser},
    paths,
    traceback::Traceback,
};

/// How far another writer's lines may push a WARN's text from its `Last error:`.
const MAX_GAP: u64 = 3;
/// Its pid, name, namespace and address end Ray's list.
const FIELDS_OF_AN_ACTOR: u64 = 4;
const MAX_TASKS: usize = 256;
/// So many files are read at a time, so that the entries of a large job are never held twice.
const BATCH: usize = 256;

/// Where one writer is in a message of several lines.
#[derive(Default)]
struct Unfinished<'a> {
    traceback: Traceback<'a>,
    last_error: Option<u64>,
    /// The process that the current block of torchrun's summary is about.
    summary: Identity<'a>,
}

struct Reader<'a> {
    corpus: &'a Corpus,
    file: usize,
    /// The one that the file's folders give.
    local_rank: Option<u32>,
    entries: Vec<Entry<'a>>,
    writers: FxHashSet<Arc<Writer<'a>>>,
    unfinished: FxHashMap<(Stream<'a>, Identity<'a>), Unfinished<'a>>,
    /// The WARN that each NCCL thread may still be tracing back.
    tracing: FxHashMap<nccl::Writer<'a>, usize>,
    record: LoggedTraceback<'a>,
    engine: Engine,
    clocks: Clocks,
}

/// By file, then by line.
pub(crate) fn all<'a>(corpus: &'a Corpus, files: &[&'a Excerpt]) -> Vec<Entry<'a>> {
    let clocks = Clocks::together(files.par_iter().map(|file| file.clocks()).collect());
    let repeated = repeated_lines(files);
    let entries = |file: usize| entries(corpus, file, files[file], &repeated[file], clocks[file]);
    if files.len() == 1 {
        return entries(0);
    }
    let to_read = |file: usize| files[file].lines.len() - repeated[file].len();
    let mut all = Vec::with_capacity((0..files.len()).map(to_read).sum());
    let mut last = Vec::new();
    for (batch, first) in files
        .chunks(BATCH)
        .chain([&[][..]])
        .zip((0..).step_by(BATCH))
    {
        ((), last) = rayon::join(
            || last.into_iter().for_each(|mut own| all.append(&mut own)),
            || {
                (first..first + batch.len())
                    .into_par_iter()
                    .map(entries)
                    .collect()
            },
        );
    }
    all.shrink_to_fit();
    all
}

fn entries<'a>(
    corpus: &'a Corpus,
    file: usize,
    excerpt: &'a Excerpt,
    repeated: &[u64],
    clocks: Clocks,
) -> Vec<Entry<'a>> {
    let mut reader = Reader {
        corpus,
        file,
        local_rank: paths::torchrun_folders(&excerpt.path).map(|(_, local_rank)| local_rank),
        entries: Vec::with_capacity(excerpt.lines.len() - repeated.len()),
        writers: FxHashSet::default(),
        unfinished: FxHashMap::default(),
        tracing: FxHashMap::default(),
        record: LoggedTraceback::default(),
        engine: Engine::default(),
        clocks,
    };
    let mut parser = Parser::new(corpus, clocks, excerpt.lines.len());
    let is_news = |line: &&Line| repeated.binary_search(&line.number).is_err();
    for line in own_report::lines_outside(&excerpt.lines).filter(is_news) {
        parser.each(&line.text, |position, parsed| {
            reader.read(line, parsed, position > 0)
        });
    }
    late_banners::remove(&mut reader.entries);
    reader.entries
}

impl<'a> Reader<'a> {
    fn read(&mut self, line: &'a Line, parsed: &Parsed<'a>, is_glued: bool) {
        let message = &parsed.message;
        let mut writer = self.writer_of(parsed, is_glued);
        writer.who = self.record.writer_of(message, line.number, &writer);
        let mut entry = Entry {
            writer: self.intern(writer),
            line: line.number,
            text: message.text,
            clock: parsed.stamp.map(|(_, clock)| clock),
            stamp: parsed.stamp.map(|(time, _)| time),
            content: Content::Other,
            hit: parsed.hit.clone(),
            fate: None,
            is_mild: parsed.is_mild,
            is_folded: line.count > 1,
            is_quoted: false,
        };
        self.engine.learn(&entry, &message.prefix);
        let is_wanted = match &message.shape {
            Shape::Nccl(nccl) => self.read_nccl(nccl, &mut entry, &mut writer),
            _ => self.read_other(line, parsed, &mut entry, &mut writer),
        };
        if is_wanted {
            self.push(entry, writer, message.prefix.seat);
        }
    }

    fn writer_of(&self, parsed: &Parsed<'a>, is_glued: bool) -> Writer<'a> {
        let (message, prefix) = (&parsed.message, parsed.message.prefix);
        let host = prefix.host.map(short_name);
        let local_rank = prefix.local_rank.or(self.local_rank);
        let seated = prefix.seat.and_then(|seat| self.engine.rank_at(seat));
        let mut who = Identity {
            rank: prefix.rank.or(prefix.engine_rank).or(seated),
            host,
            pid: prefix.pid,
            gpu: None,
            local_rank,
            task: prefix.task,
        };
        let mut watchdog_rank = None;
        match &message.shape {
            Shape::Nccl(nccl) => {
                let nccl::Writer {
                    host, pid, device, ..
                } = nccl.writer;
                // A host that is named by its address is cut to one number.
                let host = host
                    .filter(|host| who.host.is_none() || host.parse::<u8>().is_err())
                    .or(who.host);
                // NCCL writes past Python, so only `torchrun --tee` can have put `[rankN]:` there.
                let local_rank = prefix.local_rank.or(prefix.rank).or(local_rank);
                who = Identity {
                    rank: None,
                    host,
                    pid: pid.or(who.pid),
                    gpu: device,
                    local_rank,
                    ..who
                };
            }
            Shape::Watchdog(line) => {
                watchdog_rank = line
                    .group_rank
                    .filter(|_| line.group.is_none_or(|group| group == "0"))
            }
            Shape::Other => watchdog_rank = watchdog::world_rank(message.text),
            _ => {}
        }
        let is_nccl = matches!(message.shape, Shape::Nccl(_));
        Writer {
            stream: Stream {
                file: self.file,
                part: 0,
                task: prefix.task,
                host,
                source: prefix.source,
            },
            who,
            supervisor: parsed.supervisor,
            labelled_by: Supervisor::of_label(message),
            agent: prefix.agent,
            watchdog_rank,
            seat: prefix.seat.filter(|_| who.rank.is_none() && !is_nccl),
            is_nccl,
            has_rank_prefix: prefix.rank.is_some() && !is_nccl,
            is_glued: is_glued && is_nccl,
            is_from_a_pod: prefix.kubernetes,
            is_relayed: prefix.relayed,
            ..Writer::default()
        }
    }

    fn intern(&mut self, mut writer: Writer<'a>) -> Arc<Writer<'a>> {
        let last = self
            .entries
            .last()
            .map(|entry| &entry.writer)
            .filter(|last| ***last == writer);
        if let Some(known) = last.or_else(|| self.writers.get(&writer)) {
            return known.clone();
        }
        // Names are compared often, and one copy for each host stays in the cache.
        let last_host = self.entries.last().and_then(|entry| entry.who().host);
        if last_host == writer.who.host {
            writer.who.host = last_host;
        }
        let new = Arc::new(writer);
        self.writers.insert(new.clone());
        new
    }

    fn read_nccl(
        &mut self,
        line: &nccl::Line<'a>,
        entry: &mut Entry<'a>,
        writer: &mut Writer<'a>,
    ) -> bool {
        match line.event() {
            // The WARN says more than its frames.
            Some(Event::Trace(frame)) if self.tracing.contains_key(&line.writer) => {
                if let Content::Warning { trace, .. } =
                    &mut self.entries[self.tracing[&line.writer]].content
                {
                    let mut frames = std::mem::take(trace).into_vec();
                    frames.reserve_exact(1);
                    frames.push(frame);
                    *trace = frames.into();
                }
                return false;
            }
            Some(Event::Call { .. }) => return false,
            Some(event) => {
                if let Event::Comm(comm) = event {
                    writer.who.gpu = comm.device.map(u32::from).or(writer.who.gpu);
                }
                entry.content = Content::Event(event);
                self.tracing.remove(&line.writer);
            }
            None if line.level == Level::Warn => {
                entry.hit.take_if(|hit| only_marks(hit.rule));
                entry.content = Content::Warning {
                    message: line.message,
                    trace: Box::default(),
                };
                self.tracing.insert(line.writer, self.entries.len());
            }
            None if remarks::is_head_of_a_call(line.message) => {
                entry.content = Content::TornCall(remarks::torn_calls_communicator(line.message));
            }
            None => return line.level == Level::Attention || entry.hit.is_some(),
        }
        true
    }

    fn read_other(
        &mut self,
        line: &'a Line,
        parsed: &Parsed<'a>,
        entry: &mut Entry<'a>,
        writer: &mut Writer<'a>,
    ) -> bool {
        let (message, indent) = (&parsed.message, parsed.indent);
        let Self {
            corpus,
            entries,
            unfinished,
            ..
        } = self;
        let raised = |rule, captures: Vec<_>| {
            Some(Arc::new(Hit {
                rule: corpus.raised(rule),
                captures: captures.into(),
            }))
        };
        let Unfinished {
            traceback,
            last_error,
            summary,
        } = unfinished.entry((writer.stream, writer.who)).or_default();
        let is_announced = last_error
            .take()
            .is_some_and(|line| entry.line - line <= MAX_GAP);
        let is_alone = message.text.len() == line.text.trim().len();
        let text = if is_alone { &line.text } else { message.text };
        let quoted = TracebackLine {
            number: line.number,
            text,
            is_own_code: false,
        };
        match message.shape {
            Shape::Watchdog(line) => entry.content = Content::Watchdog(line.into()),
            Shape::Ras(line) => entry.content = Content::Ras(line.into()),
            // `stacks` and `pods` read them, and their files' names are no hosts'.
            Shape::Stack | Shape::Pod(_) => entry.content = Content::Output(message.body),
            Shape::Summary(field) => {
                let Some(who) = read_summary(field, summary, writer.who) else {
                    return false;
                };
                (entry.content, writer.who) = (Content::Summary, who);
            }
            Shape::Python(python::Line::Ignored) => traceback.announce(Fate::Ignored),
            Shape::Python(python::Line::InThread) => traceback.announce(Fate::EndedHelper),
            Shape::Python(python::Line::Chained) => traceback.chain(quoted, entries),
            Shape::Python(python::Line::Traceback(heading)) => {
                traceback.open(Some(heading), entry.line, entries, corpus);
                traceback.add(quoted);
            }
            Shape::Python(python::Line::Frame(frame)) => {
                if !traceback.is_open() {
                    traceback.open(None, entry.line, entries, corpus);
                }
                traceback.frame(frame, indent, quoted);
            }
            Shape::Python(python::Line::LastError) => *last_error = Some(entry.line),
            _ if traceback.takes_source(message.body, indent, quoted) => {
                return false;
            }
            Shape::Python(python::Line::Exception {
                name,
                text,
                certain,
            }) if certain || traceback.is_open() => {
                let ended = traceback.close((name, text), message, quoted, entry, entries);
                writer.who = if ended.is_in_summary {
                    *summary
                } else {
                    writer.who
                };
                writer.who.local_rank = writer.who.local_rank.or(ended.local_rank);
                if let Some((pid, address)) = ended.actor {
                    writer.who = Identity {
                        pid: Some(pid),
                        ..Identity::host(address)
                    };
                    (writer.names_its_host, writer.is_relayed) = (true, true);
                }
                if ended.is_in_a_semaphore && entry.is(Fact::DiskFull) {
                    entry.hit = raised(Raised::SemaphoreWithoutSpace, Vec::new());
                } else if entry.rule().is_none_or(only_marks) || entry.has(Trait::LoggedError) {
                    entry.hit = raised(Raised::PythonException, vec![("exception", text)]);
                }
                return true;
            }
            _ => {
                read_plain(corpus, parsed, is_announced, entry);
                traceback.note_task(message.body);
                if !entries.first().is_some_and(|first| entry.reopens(first)) {
                    traceback.continues_message(message, quoted, entry, entries);
                }
                return !message.body.is_empty() || entry.fate.is_some();
            }
        }
        entry.hit.is_some() || !matches!(entry.content, Content::Other)
    }

    /// A launcher's line is about the processes that it names.
    fn push(&mut self, mut entry: Entry<'a>, mut writer: Writer<'a>, seat: Option<Seat>) {
        if entry.is(Fact::GpuFull)
            && let Some(holder) = MemoryHolder::parse(entry.text)
        {
            let captures = [("holder", holder.pid), ("held", holder.amount)].into();
            entry.hit = Some(Arc::new(Hit {
                rule: self.corpus.raised(Raised::GpuHeldByAnother),
                captures,
            }));
        }
        if entry.get("dead_actor").is_some() {
            writer.who = dead_actor(&self.entries, entry.line);
            (writer.names_its_host, writer.is_relayed) = (writer.who.host.is_some(), true);
        }
        let named_host = entry.get("host").map(short_name);
        if entry.hit.is_some() {
            let who = &mut writer.who;
            who.host = named_host.or(who.host);
            // A parent that reports a rank's end is not that rank.
            who.pid = who
                .pid
                .filter(|_| !entry.ends_a_run() || entry.number("rank").is_none());
            who.rank = match entry.number("rank") {
                Some(rank) => self.engine.rank_named(rank, seat),
                None => who.rank,
            };
            who.pid = entry.number("pid").or(who.pid);
            who.gpu = entry.number("gpu").or(who.gpu);
            who.local_rank = entry.number("local_rank").or(who.local_rank);
            writer.names_its_host |= named_host.is_some();
            writer.is_kernel = entry.is(Fact::Kernel);
            if let Some(time) = entry.get("time").and_then(Time::parse) {
                let (time, clock) = self.clocks.writers_time(entry.text, time);
                (entry.stamp, entry.clock) = (Some(time), Some(clock));
            }
        }
        let tasks = entry.get("tasks").map(rank_list).unwrap_or_default();
        writer.who.task = tasks.first().copied().or(writer.who.task);
        if writer != *entry.writer {
            entry.writer = self.intern(writer);
        }
        let index = self.entries.len();
        self.entries.push(entry);
        for task in tasks.into_iter().skip(1).take(MAX_TASKS) {
            let writer = self.intern(Writer {
                who: Identity {
                    task: Some(task),
                    ..writer.who
                },
                ..writer
            });
            self.entries.push(Entry {
                writer,
                ..self.entries[index].clone()
            });
        }
    }
}

/// Adds a field to the current block of torchrun's summary, and returns the process once the block has named it.
fn read_summary<'a>(
    field: torchrun::Field<'a>,
    block: &mut Identity<'a>,
    labels: Identity<'a>,
) -> Option<Identity<'a>> {
    let open = Some(*block)
        .filter(|block| block.pid.is_none())
        .unwrap_or_default();
    *block = match field {
        torchrun::Field::Host(host) => Identity::host(short_name(host)),
        torchrun::Field::Rank { global, local } => Identity {
            host: open.host,
            local_rank: Some(local),
            ..Identity::rank(global)
        },
        torchrun::Field::Exit { pid, .. } => Identity {
            host: open.host.or(labels.host),
            pid: Some(pid),
            task: labels.task,
            ..open
        },
    };
    block.pid.map(|_| *block)
}

/// The actor whose fields Ray has listed just before this line.
fn dead_actor<'a>(before: &[Entry<'a>], line: u64) -> Identity<'a> {
    let field = |name| {
        let listed = before.iter().rev();
        listed
            .take_while(|entry| line - entry.line <= FIELDS_OF_AN_ACTOR)
            .find_map(|entry| remarks::actor_field(entry.text, name))
    };
    Identity {
        host: field("ip"),
        pid: field("pid").and_then(|pid| pid.parse().ok()),
        rank: field("name").and_then(remarks::rank_of_verl_actor),
        ..Identity::default()
    }
}

/// A rule that only notes what the job runs on says nothing of an error on the same line.
fn only_marks(rule: &Rule) -> bool {
    rule.role == Role::Context && rule.fact.is_none()
}

/// A message that has no shape of its own.
fn read_plain<'a>(
    corpus: &'a Corpus,
    parsed: &Parsed<'a>,
    is_announced: bool,
    entry: &mut Entry<'a>,
) {
    let message = &parsed.message;
    let is_logged = message.prefix.native || message.prefix.agent.is_some();
    if is_announced && !is_logged && python::is_last_errors_text(message.body) {
        entry.content = Content::Warning {
            message: message.body,
            trace: Box::default(),
        };
        entry.is_quoted = true;
    } else if entry.hit.is_some() || message.prefix.native {
        // Its rule says what it is.
    } else if remarks::is_tail_of_a_call(message.body) {
        entry.content = Content::TornCall(remarks::torn_calls_communicator(message.body));
    } else if let Some((rule, progress)) = parsed.progress(corpus) {
        // A site knows what its own programs print as they work.
        let style = if rule.from_site && !progress.is_own_work() {
            Style::Step
        } else {
            progress.style
        };
        entry.content = Content::Progress(Progress { style, ..progress }.into());
        entry.hit = Some(Arc::new(Hit {
            rule,
            captures: Box::default(),
        }));
    } else {
        entry.content = Content::Output(message.body);
    }
}
