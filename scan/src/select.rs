//! Decides which lines to keep, and which of them say the same.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use triage_corpus::{Corpus, Fact, Hit, Role};
use triage_parser::{
    Message, Shape, messages,
    nccl::{self, CommPhase, Event, Level},
    python, remarks, stack, torchrun,
};

use crate::{
    calls::ChunkCalls,
    fingerprint::hash,
    fold::{Kind, Opening},
    summaries::InBlock,
    thin::Routine,
};

/// How many lines after a traceback's frame or exception are kept even if they hold no anchor.
pub(crate) const FOLLOW: u8 = 8;
/// Enough to tell the attempts of a job apart.
pub(crate) const FIRST_OF_ERRORS: u32 = 40;
const FIRST_OF_COMMS: u32 = 128;
/// The frames of libraries and the source lines are alike on all ranks, so they are kept whoever wrote them.
pub(crate) const FIRST_OF_SHARED_LINES: u32 = 16;

const SHARED_WRITER: u64 = 1;

/// What a message is, if it is of a kind that no rule may take.
pub(crate) fn why_untried(message: &Message) -> Option<&'static str> {
    match &message.shape {
        Shape::Python(python::Line::Frame(_) | python::Line::Traceback(_)) => {
            Some("a traceback's heading and frames")
        }
        Shape::Ras(_) => Some("a RAS report"),
        Shape::Stack => Some("a stack dump"),
        Shape::Pod(_) => Some("what kubectl says of a pod"),
        Shape::Nccl(line) if line.level == Level::Detail => {
            Some("NCCL's TRACE, CALL and DIAG lines")
        }
        _ if message.body.starts_with("raise ") => Some("source code that starts with `raise`"),
        _ => None,
    }
}

/// The rule that speaks for a message.
pub fn hit_of<'a>(corpus: &'a Corpus, message: &Message<'a>) -> Option<Hit<'a>> {
    match &message.shape {
        _ if why_untried(message).is_some() => None,
        Shape::Nccl(_) => corpus.best_hit(message.text, message.is_mild()),
        _ => {
            let hit_in = |text| {
                let hit = corpus.best_hit(text, false)?;
                if hit.rule.any_level || !message.is_mild() {
                    Some(hit)
                } else {
                    corpus.best_hit(text, true)
                }
            };
            // A wording that starts with `^` matches behind the prefixes too.
            hit_in(message.text).or_else(|| {
                Some(message.body)
                    .filter(|body| *body != message.text)
                    .and_then(hit_in)
            })
        }
    }
}

/// What the lines before one say of it.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub(crate) struct Follows {
    /// The line before was `Last error:`.
    pub announced: bool,
    pub in_traceback: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Choice {
    pub kind: Option<Kind>,
    /// The next lines may be more of a traceback or of its message.
    pub goes_on: bool,
    /// It is kept only for being near a traceback, and may be a line of progress.
    pub is_ordinary: bool,
    /// The next line is a WARN's text.
    pub announces_warning: bool,
    pub opens_stack: bool,
    pub only_nccl: bool,
    pub damaged: bool,
    /// It may not hold for a line with another time, or a WARN with other numbers.
    pub is_particular: bool,
}

/// Which messages say the same as one, and how many of them to keep.
struct Sort {
    what: u64,
    first: u32,
    structural: bool,
    is_landmark: bool,
    opens: Option<Opening>,
    in_block: Option<InBlock>,
    /// Alike whoever wrote it.
    is_shared: bool,
    routine: Option<Routine>,
}

impl Sort {
    fn new(what: u64, first: u32) -> Self {
        Self {
            what,
            first,
            structural: false,
            is_landmark: false,
            opens: None,
            in_block: None,
            is_shared: false,
            routine: None,
        }
    }

    fn structural(what: u64, first: u32) -> Self {
        Self {
            structural: true,
            ..Self::new(what, first)
        }
    }

    fn landmark(what: u64) -> Self {
        Self {
            is_landmark: true,
            ..Self::new(what, FIRST_OF_ERRORS)
        }
    }

    fn shared(what: u64) -> Self {
        Self {
            is_shared: true,
            ..Self::new(what, FIRST_OF_SHARED_LINES)
        }
    }
}

impl Choice {
    pub(crate) fn is_of_note(self) -> bool {
        self.kind.is_some() && !self.is_ordinary
    }

    fn keep(&mut self, writer: u64, sort: Sort) {
        let writer = if sort.is_shared && self.kind.is_none() {
            SHARED_WRITER
        } else {
            writer
        };
        let key = hash((self.kind.map(|kind| kind.key), writer, sort.what));
        let is_landmark = sort.is_landmark || self.kind.is_some_and(|kind| kind.is_landmark);
        self.kind = Some(Kind {
            writer,
            key,
            first: sort.first,
            structural: sort.structural,
            is_landmark,
            opens: sort.opens,
            in_block: sort.in_block,
            // A line of several messages is kept for any of them.
            routine: sort
                .routine
                .filter(|_| self.kind.is_none() && self.only_nccl),
        });
    }
}

/// Equal for texts that differ only in their numbers and addresses.
fn hash_without_numbers(text: &str) -> u64 {
    let mut hasher = FxHasher::default();
    triage_parser::words_without_numbers(text).for_each(|word| word.hash(&mut hasher));
    hasher.finish()
}

pub(crate) fn choose(
    corpus: &Corpus,
    text: &str,
    follows: Follows,
    line: u32,
    calls: &mut ChunkCalls,
) -> Choice {
    let mut choice = Choice {
        only_nccl: true,
        ..Choice::default()
    };
    let mut after_nccl_or_junk = false;
    for (position, message) in messages(text).enumerate() {
        choice.is_particular |= position > 0;
        choice.opens_stack |= stack::Line::heading(message.body).is_some();
        let what = if let Shape::Nccl(nccl) = &message.shape {
            choice.damaged |= after_nccl_or_junk;
            nccl_kind(Some(corpus), &message, nccl, line, calls, &mut choice)
        } else {
            choice.only_nccl &= message.body.is_empty();
            other_kind(corpus, &message, follows, &mut choice)
        };
        after_nccl_or_junk = !message.body.contains("%|");
        if let Some(what) = what {
            choice.keep(writer_of(&message), what);
        }
    }
    choice
}

/// Like [`choose`], for a line that is one message of NCCL's by a known [`writer_of`]. Without `rules`, none
/// is tried.
pub(crate) fn choose_nccl(
    rules: Option<&Corpus>,
    message: &Message,
    writer: u64,
    line: u32,
    calls: &mut ChunkCalls,
) -> Choice {
    let mut choice = Choice {
        only_nccl: true,
        ..Choice::default()
    };
    if let Shape::Nccl(nccl) = &message.shape
        && let Some(what) = nccl_kind(rules, message, nccl, line, calls, &mut choice)
    {
        choice.keep(writer, what);
    }
    choice
}

pub(crate) fn writer_of(Message { prefix, shape, .. }: &Message) -> u64 {
    let labels = hash((
        prefix.host,
        prefix.source,
        prefix.pid,
        prefix.rank.or(prefix.engine_rank),
        prefix.seat,
        prefix.local_rank,
        prefix.task,
        prefix.agent,
    ));
    match shape {
        Shape::Nccl(nccl) => hash((
            labels,
            nccl.writer.host,
            nccl.writer.pid,
            nccl.writer.device,
        )),
        _ => labels,
    }
}

fn nccl_kind(
    rules: Option<&Corpus>,
    message: &Message,
    nccl: &nccl::Line,
    line: u32,
    calls: &mut ChunkCalls,
    choice: &mut Choice,
) -> Option<Sort> {
    let routine = |event, sort| Sort {
        routine: Routine::of(nccl.writer, event),
        ..sort
    };
    match nccl.event() {
        Some(Event::Call { call, comm, size }) => {
            calls.push(nccl.writer, comm, size, line, Some(call));
            None
        }
        Some(event @ Event::Comm(comm)) => {
            if comm.phase <= CommPhase::Ready {
                calls.push(nccl.writer, comm.pointer, Some(comm.size), line, None);
            }
            Some(routine(
                event,
                Sort::structural(hash(comm.phase), FIRST_OF_COMMS),
            ))
        }
        Some(event @ Event::Trace(_)) => Some(routine(event, Sort::new(hash(event), 2))),
        Some(event) => Some(routine(event, Sort::structural(hash(event), 1))),
        None if nccl.level <= Level::Attention => {
            Some(Sort::landmark(hash_without_numbers(nccl.message)))
        }
        None if remarks::is_head_of_a_call(nccl.message) => Some(torn_call(nccl.message, choice)),
        None => {
            choice.is_particular = true;
            hit_of(rules?, message).map(|hit| Sort::new(hash((hit.rule.id(), &hit.captures)), 1))
        }
    }
}

/// Kept so that the calls of its process are not compared with those of others.
fn torn_call(text: &str, choice: &mut Choice) -> Sort {
    choice.damaged = true;
    Sort::new(hash(("torn", remarks::torn_calls_communicator(text))), 1)
}

fn other_kind(
    corpus: &Corpus,
    message: &Message,
    follows: Follows,
    choice: &mut Choice,
) -> Option<Sort> {
    match message.shape {
        // Their meaning depends on their neighbours, so none may be left out.
        Shape::Ras(_) | Shape::Pod(_) => return Some(Sort::structural(0, 1 << 20)),
        // The whole block decides how many are kept.
        Shape::Summary(field) => {
            let is_last = matches!(field, torchrun::Field::Exit { .. });
            return Some(Sort {
                in_block: Some(if is_last {
                    InBlock::Last
                } else {
                    InBlock::Within
                }),
                ..Sort::structural(hash(field), u32::MAX)
            });
        }
        Shape::Watchdog(line) => {
            return Some(Sort {
                structural: true,
                ..Sort::landmark(hash(line))
            });
        }
        Shape::Python(python::Line::Frame(frame)) => {
            choice.goes_on = true;
            let is_telling = frame.is_own_code()
                || frame.starts_a_process()
                || frame.is_in_a_helper()
                || frame.is_in_a_semaphore();
            return Some(if is_telling {
                Sort::new(hash(frame), FIRST_OF_ERRORS)
            } else {
                Sort::shared(hash(frame))
            });
        }
        Shape::Python(python::Line::Traceback(_)) => {
            return Some(Sort {
                opens: Some(Opening::Traceback),
                ..Sort::landmark(hash_without_numbers(message.body))
            });
        }
        Shape::Python(python::Line::LastError) => choice.announces_warning = true,
        Shape::Python(python::Line::Exception { .. }) => choice.goes_on = true,
        _ => {}
    }
    match hit_of(corpus, message) {
        Some(hit) => {
            let has_a_clock = |(_, value): &(_, &str)| value.contains(':');
            choice.is_particular |= hit.captures.iter().any(has_a_clock);
            Some(sort_of_hit(&hit))
        }
        None if follows.announced || matches!(message.shape, Shape::Python(_)) => {
            Some(Sort::landmark(hash_without_numbers(message.body)))
        }
        None if message.prefix.native => Some(Sort::new(1, 1)),
        None if remarks::is_tail_of_a_call(message.body) => Some(torn_call(message.body, choice)),
        // It has no words, so only its length tells it from the others.
        None if follows.in_traceback && python::is_underline(message.body) => {
            Some(Sort::shared(hash(message.body)))
        }
        None if follows.in_traceback => {
            choice.is_ordinary = choice.kind.is_none();
            let words = hash_without_numbers(message.body);
            // Without these words its exception would seem fatal, so they are kept as often as it is.
            Some(match python::says_it_goes_on(message.body) {
                true => Sort::new(words, FIRST_OF_ERRORS),
                false => Sort::shared(words),
            })
        }
        None => None,
    }
}

fn sort_of_hit(hit: &Hit) -> Sort {
    let rule = hit.rule;
    match (rule.role, rule.fact) {
        (Role::Harmless | Role::Context, None) => Sort::new(hash(rule.id()), 1),
        (_, Some(Fact::Checkpoint)) => Sort::new(hash((rule.id(), hit.captures.is_empty())), 1),
        (role, fact) => {
            let is_for_each_rank = matches!(
                fact,
                Some(Fact::Died | Fact::Exited | Fact::Stopping | Fact::Joined)
            );
            let parts_the_work = matches!(
                fact,
                Some(
                    Fact::Launched | Fact::BenchmarkLaunched | Fact::Finished | Fact::SaidFinished
                )
            );
            let is_landmark =
                parts_the_work || !matches!(role, Role::Harmless | Role::Advisory | Role::Context);
            let what = hash((rule.id(), &hit.captures));
            Sort {
                structural: is_for_each_rank,
                opens: (fact == Some(Fact::Launched)).then_some(Opening::Launch),
                is_landmark,
                ..Sort::new(what, FIRST_OF_ERRORS)
            }
        }
    }
}
