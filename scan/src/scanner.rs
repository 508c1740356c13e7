//! Reads a stream on every core.

use std::{
    io::Read,
    sync::{Mutex, MutexGuard, OnceLock},
};

use triage_corpus::{Corpus, Screen};
use triage_parser::{
    Message, Shape, dump::Dump, kubernetes::document, messages, stack::json, uncoloured,
};

use crate::{
    Excerpt, Stacks,
    anchors::Anchors,
    chunks::{Buffer, Chunks, MAX_LINE},
    hit_of,
    sift::{Known, docker, margin::Margin, sift_all},
    thin,
    workers::{self, Tools},
};

const MAX_DUMP: u64 = 128 << 20;
/// Dumps above this size are parsed one at a time, so that memory does not grow with the number of cores.
const LARGE_DUMP: u64 = 8 << 20;
/// How far into a log its margin is looked for.
const MAX_LOOK_AHEAD: usize = 4 << 20;

/// Turns streams into excerpts. One serves all files, from any thread.
pub struct Scanner<'a> {
    pub(crate) corpus: &'a Corpus,
    pub(crate) anchors: Anchors<'a>,
    /// Made when the first template needs it.
    pub(crate) screen: OnceLock<Screen>,
    /// Tests turn the shortcuts off, to compare them with the plain way.
    pub(crate) tuned: bool,
    chunk_size: usize,
    large_job: u32,
    large_dump: Mutex<()>,
    /// Left by earlier files. A new buffer costs a page fault for every 4 KiB, and a job's files have the same templates.
    spare: Mutex<Vec<Tools>>,
}

impl<'a> Scanner<'a> {
    /// A scanner that keeps what the rules of `corpus` can match.
    pub fn new(corpus: &'a Corpus) -> Self {
        let (anchors, screen) = (Anchors::new(corpus), OnceLock::new());
        Self {
            corpus,
            anchors,
            screen,
            tuned: true,
            chunk_size: MAX_LINE / 2,
            large_job: thin::LARGE_JOB,
            large_dump: Mutex::new(()),
            spare: Mutex::default(),
        }
    }

    /// Any size gives the same excerpt.
    pub fn with_chunk_size(self, chunk_size: usize) -> Self {
        Self { chunk_size, ..self }
    }

    /// From how many ranks a job's start-up is thinned out. Any number gives the same verdict.
    pub fn with_large_job(self, large_job: u32) -> Self {
        Self { large_job, ..self }
    }

    /// Whether a grammar or a rule knows a line. An excerpt also holds ordinary lines, such as a log's last.
    pub fn knows(&self, line: &str) -> bool {
        let is_known = |message: Message| {
            message.shape != Shape::Other || hit_of(self.corpus, &message).is_some()
        };
        messages(line).any(is_known) || self.corpus.shows_progress(line.as_bytes())
    }

    /// Reads UTF-8 text, with any stray bytes. A failed read keeps what came before it.
    pub fn scan_text(&self, path: String, reader: impl Read + Send) -> Excerpt {
        let mut chunks = Chunks::new(reader, self.chunk_size);
        let spare = self.spare().pop();
        let mut first = spare.unwrap_or_else(|| (Buffer::default(), Known::new(self)));
        let mut seen = None;
        let (buffer, known) = &mut first;
        let mut is_dockers = None;
        let mut margin = chunks
            .look_ahead(buffer, MAX_LOOK_AHEAD, |block| {
                is_dockers.get_or_insert_with(|| docker::is_start(block));
                Margin::learn(self, &mut known.templates, &mut seen, &uncoloured(block))
            })
            .unwrap_or_default();
        margin.is_dockers = is_dockers == Some(true);
        let merger = workers::merged(self, &margin, &mut chunks, first);
        let cut = chunks
            .cut
            .then(|| format!("a line longer than {} MiB was cut", MAX_LINE >> 20));
        let full = merger
            .lines
            .is_full()
            .then(|| "too many different messages: the first and last were kept".into());
        let uncounted = (merger.calls.dropped > 0)
            .then(|| "too many communicators: some calls were not counted".into());
        let (tail, error) = chunks.finish();
        let problem = error
            .map(|error| format!("read only in part: {error}"))
            .or(full)
            .or(uncounted)
            .or(cut);
        let excerpt = merger.finish(self.large_job, || sift_all(self, &margin, tail.lines()));
        Excerpt {
            path,
            problem: problem.or(excerpt.problem),
            ..excerpt
        }
    }

    pub(crate) fn spare(&self) -> MutexGuard<'_, Vec<Tools>> {
        self.spare.lock().expect("nothing panics under this lock")
    }

    /// Whether a file that starts with `head` is for [`Scanner::scan_dump`].
    pub fn reads_whole(head: &[u8]) -> bool {
        Dump::may_start(head) || json::may_start(head) || document::may_start(head)
    }

    /// Reads a file that [`Scanner::reads_whole`]. One that turns out to be text is read as text.
    pub fn scan_dump(&self, path: String, mut reader: impl Read + Send) -> Excerpt {
        let (mut bytes, mut turn) = (Vec::new(), None);
        let mut read = reader.by_ref().take(LARGE_DUMP).read_to_end(&mut bytes);
        if bytes.len() as u64 == LARGE_DUMP {
            turn = Some(self.large_dump.lock().expect("no parser panics"));
            bytes.reserve_exact((MAX_DUMP + 1 - LARGE_DUMP) as usize);
            read = reader
                .by_ref()
                .take(MAX_DUMP + 1 - LARGE_DUMP)
                .read_to_end(&mut bytes);
        }
        let dump = match read {
            Err(error) => Err(error.to_string()),
            Ok(_) if bytes.len() as u64 > MAX_DUMP => {
                Err(format!("a dump may have at most {} MiB", MAX_DUMP >> 20))
            }
            Ok(_) => parse_whole(&bytes),
        };
        drop(turn);
        match dump {
            Ok(Some(excerpt)) => Excerpt { path, ..excerpt },
            Ok(None) => self.scan_text(path, bytes.as_slice()),
            Err(problem) => Excerpt::unreadable(path, problem),
        }
    }
}

/// `None` for text.
fn parse_whole(bytes: &[u8]) -> Result<Option<Excerpt>, String> {
    let mut excerpt = Excerpt::default();
    let head = &bytes[..bytes.len().min(8 << 10)];
    if json::may_start(head) {
        (excerpt.stacks, excerpt.problem) = Stacks::from_json(bytes);
    } else if document::may_start(head) {
        excerpt.line_count = bytecount::count(bytes, b'\n') as u64 + 1;
        return Ok(document::parse(bytes).map(|pods| Excerpt { pods, ..excerpt }));
    } else {
        excerpt.dump = Dump::parse(bytes)?;
        return Ok(excerpt.dump.is_some().then_some(excerpt));
    }
    Ok(Some(excerpt))
}
