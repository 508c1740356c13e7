//! The fixed texts that mark a line as worth parsing: the parser's own, and those of the corpus's wordings.

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::memrchr;
use triage_corpus::{Corpus, Needles};

use crate::sift::record;

/// Each stands for several short texts, of which the fastest search takes only 32. `File ` also finds the frames whose
/// quote is escaped.
const SHARED_PARTS: &[&str] = &["CCL ", "File ", "NET/", "Preempt", " change"];

pub(crate) struct Anchors {
    short: AhoCorasick,
    long: Needles,
}

impl Anchors {
    pub(crate) fn new(corpus: &Corpus) -> Self {
        let (short, long) = texts(corpus);
        let short = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(dealt(short));
        Self { short: short.expect("a few short texts fit an automaton"), long: Needles::new(long) }
    }

    pub(crate) fn in_text<'a>(&'a self, bytes: &'a [u8]) -> Search<'a> {
        Search { anchors: self, bytes, next_short: None }
    }
}

pub(crate) struct Search<'a> {
    anchors: &'a Anchors,
    bytes: &'a [u8],
    /// Remembered, so that many lines with a long text do not each search on to it.
    next_short: Option<usize>,
}

impl Search<'_> {
    /// The start of the first line from `at` on that holds an anchor, or the end of the text. `at` starts a line.
    pub(crate) fn next_line(&mut self, at: usize) -> usize {
        let Self { anchors: Anchors { short, long }, bytes, .. } = *self;
        let line_start = |inside: usize| memrchr(b'\n', &bytes[at..at + inside]).map_or(at, |n| at + n + 1);
        let known = self.next_short.filter(|next| *next >= at);
        let next = known.unwrap_or_else(|| short.find(&bytes[at..]).map_or(bytes.len(), |hit| line_start(hit.start())));
        self.next_short = Some(next);
        long.find(&bytes[at..next]).map_or(next, line_start)
    }
}

/// The short and the long texts, and of the short only those that hold no other.
fn texts(corpus: &Corpus) -> (Vec<&[u8]>, Vec<Vec<u8>>) {
    let ours = triage_parser::ANCHORS.iter().chain(record::ANCHORS).chain(SHARED_PARTS);
    let all = ours.map(|anchor| anchor.as_bytes()).chain(corpus.needles());
    let (mut short, long): (Vec<_>, Vec<_>) = all.partition(|text| text.len() < Needles::MIN_LENGTH);
    short.sort_by_key(|text| text.len());
    let mut needed: Vec<&[u8]> = Vec::new();
    for text in short {
        if !needed.iter().any(|shorter| text.windows(shorter.len()).any(|part| part == *shorter)) {
            needed.push(text);
        }
    }
    (needed, long.into_iter().map(<[u8]>::to_vec).collect())
}

/// The search deals its texts into eight buckets in turn. It has fewer false alarms where those of a bucket start with
/// the same classes of characters.
fn dealt(mut texts: Vec<&[u8]>) -> Vec<&[u8]> {
    texts.sort_by_key(|text| text.first_chunk::<4>().map(|start| start.map(|byte| byte >> 5)));
    let each = texts.len().div_ceil(8);
    (0..each).flat_map(|turn| texts.iter().skip(turn).step_by(each).copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_texts_fit_the_fastest_search() {
        let corpus = Corpus::built_in();
        let short: Vec<_> = texts(&corpus).0.into_iter().map(String::from_utf8_lossy).collect();
        assert!(short.len() <= 32, "give the newest wordings 11 fixed characters in a row: {short:?}");
    }
}
