//! Follows one writer through a Python traceback, the exceptions chained to it, and its message.

use std::{mem::take, sync::Arc};

use triage_corpus::{Corpus, Hit, Raised, Role};
use triage_parser::{
    Message,
    python::{self, Frame, Heading},
    remarks,
};

use crate::entry::{Content, Entry, Exception, Fate, TracebackLine};

/// A blank line may stand within a message.
const MAX_GAP: u64 = 2;
/// A traceback that has had no line for so long was cut off.
const MAX_PAUSE: u64 = 40;
const MAX_FURTHER_LINES: usize = 8;
/// Of a longer chain of tracebacks, the end is kept.
const MAX_LINES: usize = 400;

/// Where one writer is in a traceback.
#[derive(Default)]
pub(crate) struct Traceback<'a> {
    /// What has been read of the next exception.
    next: Exception<'a>,
    is_open: bool,
    /// How many more tracebacks are open, of ranks that share this stream and write at the same time.
    interleaved: usize,
    last_line: u64,
    is_announced: bool,
    /// Nothing announced the latest heading, so its own frames tell its fate.
    is_unannounced: bool,
    /// What its announcement or its frames say.
    fate: Fate,
    /// The fate of the exception that it is quoted in.
    outer_fate: Option<Fate>,
    /// The same, of the exception that it is chained to.
    chains_outer_fate: Option<Fate>,
    heading: Option<Heading>,
    /// The indentation of the last frame, below which its source is indented further.
    frame_indent: Option<usize>,
    is_in_a_semaphore: bool,
    /// The entries of the exceptions that led to the next one, and share its fate.
    chain: Vec<usize>,
    is_chained: bool,
    /// The last exception's entry, and the last line of its message so far.
    message: Option<(usize, u64)>,
    /// The worker that a parent's message says the next exception is of.
    local_rank: Option<u32>,
    /// The same for a Ray actor, by its pid and address.
    actor: Option<(u32, &'a str)>,
}

/// What the end of a traceback shows besides its exception.
pub(crate) struct Ended<'a> {
    pub is_in_summary: bool,
    pub is_in_a_semaphore: bool,
    pub local_rank: Option<u32>,
    pub actor: Option<(u32, &'a str)>,
}

impl<'a> Traceback<'a> {
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(crate) fn announce(&mut self, fate: Fate) {
        (self.fate, self.message, self.is_announced) = (fate, None, true);
    }

    pub(crate) fn chain(&mut self, line: TracebackLine<'a>, entries: &[Entry<'a>]) {
        let Some(last) = self.chain.first().and_then(|_| {
            self.chain
                .iter()
                .rev()
                .find_map(|index| entries[*index].exception())
        }) else {
            return;
        };
        self.next.lines = last.lines[last.lines.len().saturating_sub(MAX_LINES)..].to_vec();
        self.next.lines.push(line);
        (self.is_chained, self.message) = (true, None);
        let announced = self.chain.last().and_then(|index| entries[*index].fate);
        self.fate = announced
            .filter(|fate| *fate == Fate::Ignored)
            .unwrap_or_default();
    }

    pub(crate) fn open(
        &mut self,
        heading: Option<Heading>,
        line: u64,
        entries: &mut [Entry<'a>],
        corpus: &'a Corpus,
    ) {
        // A wrapper's message holds the traceback of the error that it wraps.
        let outer = self
            .message
            .take()
            .filter(|(_, last)| line - last <= MAX_GAP)
            .map(|(index, _)| &mut entries[index]);
        let is_wrapper = |outer: &&mut Entry| {
            heading == Some(Heading::Original)
                || outer.role() == Some(Role::Fallout)
                || heading.is_some() && outer.exception().is_some_and(Exception::announces_more)
        };
        let outer = outer.filter(is_wrapper).map(|outer| {
            if outer.is_generic() {
                outer.hit = Some(Arc::new(Hit {
                    rule: corpus.raised(Raised::ExceptionWrapsAnother),
                    captures: Box::default(),
                }));
            }
            &*outer
        });
        self.outer_fate = outer
            .and_then(|outer| outer.fate)
            .filter(|_| heading != Some(Heading::InSummary));
        self.local_rank = self.local_rank.filter(|_| outer.is_some());
        self.actor = self.actor.filter(|_| heading.is_none());
        let lines = if take(&mut self.is_chained) {
            take(&mut self.next.lines)
        } else {
            self.chain.clear();
            self.chains_outer_fate = None;
            Vec::new()
        };
        if self.is_open && line - self.last_line <= MAX_PAUSE {
            self.interleaved += 1;
        } else if self.is_open && !self.is_announced {
            (self.fate, self.interleaved) = (Fate::Unknown, 0);
        }
        self.next = Exception {
            lines,
            ..Exception::default()
        };
        (self.is_open, self.heading, self.frame_indent) = (true, heading, None);
        self.is_unannounced = !take(&mut self.is_announced);
    }

    /// Ray puts a line before the frames of each task that an exception came through.
    pub(crate) fn note_task(&mut self, body: &'a str) {
        self.actor = remarks::failed_ray_worker(body).or(self.actor);
    }

    pub(crate) fn add(&mut self, line: TracebackLine<'a>) {
        if self.next.lines.len() == 2 * MAX_LINES {
            self.next.lines.drain(..MAX_LINES);
        }
        self.next.lines.push(line);
        self.last_line = line.number;
    }

    pub(crate) fn frame(&mut self, frame: Frame<'a>, indent: usize, line: TracebackLine<'a>) {
        let is_outermost = self.next.depth == 0 && self.heading == Some(Heading::Own);
        let is_another = self.interleaved > 0 && self.is_unannounced;
        self.fate = match self.fate {
            _ if is_outermost && is_another && frame.starts_a_process() => Fate::EndedProcess,
            Fate::Ignored | Fate::EndedHelper => self.fate,
            _ if frame.is_in_a_helper() => Fate::EndedHelper,
            _ if is_outermost && frame.starts_a_process() => Fate::EndedProcess,
            _ if is_outermost && self.interleaved == 0 => Fate::Caught,
            fate => fate,
        };
        self.next.depth += 1;
        self.next.source = None;
        let is_top_level = frame.function == Some("<module>");
        self.next.script = self.next.script.or(is_top_level.then_some(frame.file));
        self.next.innermost_frame = Some(frame);
        self.next
            .own_frames
            .extend(frame.is_own_code().then_some(frame));
        (self.frame_indent, self.is_in_a_semaphore) = (Some(indent), frame.is_in_a_semaphore());
        self.add(TracebackLine {
            is_own_code: frame.is_own_code(),
            ..line
        });
    }

    /// Takes a line that quotes the last frame's source, which no rule may speak for.
    pub(crate) fn takes_source(
        &mut self,
        body: &'a str,
        indent: usize,
        line: TracebackLine<'a>,
    ) -> bool {
        let is_source = self.is_open && self.frame_indent.is_some_and(|frame| indent > frame);
        if is_source {
            self.next.source = self.next.source.or(Some(body));
            self.add(line);
        }
        is_source
    }

    /// Ends it with `entry`, which is about to be pushed to `entries`.
    pub(crate) fn close(
        &mut self,
        (name, text): (&'a str, &'a str),
        message: &Message,
        line: TracebackLine<'a>,
        entry: &mut Entry<'a>,
        entries: &mut [Entry<'a>],
    ) -> Ended<'a> {
        self.add(line);
        let Self {
            next,
            is_open,
            fate,
            outer_fate,
            chains_outer_fate,
            heading,
            is_in_a_semaphore,
            mut chain,
            local_rank,
            actor,
            interleaved,
            ..
        } = take(self);
        if let Some(others) = interleaved.checked_sub(1) {
            (self.is_open, self.interleaved, self.fate, self.last_line) =
                (true, others, fate, line.number);
        }
        let is_in_summary = heading == Some(Heading::InSummary);
        let outer_fate = outer_fate.or(chains_outer_fate.filter(|_| fate == Fate::Caught));
        self.chains_outer_fate = outer_fate;
        let fate = match outer_fate.unwrap_or(fate) {
            _ if is_in_summary => Fate::EndedRank,
            _ if entry.is_mild => Fate::Ignored,
            Fate::Unknown | Fate::EndedProcess if message.prefix.rank.is_some() && is_open => {
                Fate::EndedRank
            }
            // What ends a Ray actor is raised again in the driver.
            Fate::EndedProcess if message.prefix.relayed => Fate::Caught,
            fate => fate,
        };
        if !is_open {
            chain.clear();
        }
        // Of a long chain, the earlier links have had this fate before.
        chain.drain(..chain.len().saturating_sub(MAX_LINES));
        chain
            .iter()
            .for_each(|index| entries[*index].fate = Some(fate));
        chain.push(entries.len());
        entry.content = Content::Exception(Box::new(Exception { name, text, ..next }));
        entry.fate = Some(fate);
        (self.chain, self.message) = (chain, Some((entries.len(), entry.line)));
        Ended {
            is_in_summary,
            is_in_a_semaphore,
            local_rank,
            actor,
        }
    }

    /// Adds `entry`, which is about to be pushed to `entries`, to the last exception if it goes on with its message.
    pub(crate) fn continues_message(
        &mut self,
        message: &Message<'a>,
        line: TracebackLine<'a>,
        entry: &mut Entry<'a>,
        entries: &mut [Entry<'a>],
    ) {
        let Some((index, last)) = self.message.take() else {
            return;
        };
        let first = &mut entries[index];
        let is_of_another_writer = entry.is_logged_with_a_time() != first.is_logged_with_a_time()
            || entry.is_mild != first.is_mild
            || message.prefix.native
            || entry.writer.supervisor.is_some()
            || entry.ends_a_run()
            || python::starts_other_output(message.body)
            || entry.role() == Some(Role::Context);
        let Content::Exception(exception) = &mut first.content else {
            return;
        };
        // Without a label, only a colon tells a blank line within the message from the one after it.
        let may_have_gap = exception.announces_more() || message.prefix.rank.is_some();
        if entry.line - last > if may_have_gap { MAX_GAP } else { 1 }
            || is_of_another_writer
            || exception.further_lines.len() == MAX_FURTHER_LINES
        {
            return;
        }
        exception
            .further_lines
            .extend(Some(message.body).filter(|body| !body.is_empty()));
        exception.lines.push(line);
        if first.fate == Some(Fate::EndedProcess) && python::says_it_goes_on(message.body) {
            first.fate = Some(Fate::Caught);
        }
        // A rule that knows a later line of the message knows the exception.
        if first.is_generic() && matches!(entry.role(), Some(Role::Cause | Role::Symptom)) {
            first.hit = entry.hit.clone();
        }
        entry.fate = first.fate;
        self.local_rank = entry.number("local_rank").or(self.local_rank);
        self.message = Some((index, entry.line));
        self.chain.push(entries.len());
    }
}
