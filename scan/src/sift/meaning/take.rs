//! Takes a line into a chunk: by counting it, by the meaning of a line like it, or else by parsing it.

use std::ops::Range;

use triage_parser::{Message, nccl::Stamp};

use super::{Count, Effects, Meaning, Meanings, key};
use crate::{
    fingerprint::{Parts, Piece},
    fold::Kind,
    memo::Memo,
    select::{Choice, Follows},
    sift::{MAX_TEXT, Sifter, next_line, stamped},
};

/// One line, or what stands between two carriage returns.
pub(in crate::sift) struct Part<'a> {
    /// From [`Sifter::key`].
    pub key: u64,
    /// Equal for lines of which one is parsed for all, as in [`crate::sift::alike`].
    pub alike: Option<u64>,
    /// Without colour.
    pub raw: &'a [u8],
    /// As it would be kept.
    pub text: &'a str,
    /// Where it is known to be one.
    pub message: Option<&'a Message<'a>>,
    pub offset: usize,
    pub may_be_reading: bool,
    pub is_whole_line: bool,
}

impl Sifter<'_> {
    /// Of what stands before the first line end or carriage return.
    pub(in crate::sift) fn key(&self, part: &[u8], follows: Follows, is_whole_line: bool) -> u64 {
        if self.remembers {
            self.known
                .meanings
                .key(part, follows, self.digits(is_whole_line))
        } else {
            0
        }
    }

    /// Reads the lines from `at` on for as long as they were met before, and returns where it stopped.
    pub(in crate::sift) fn repeated(&mut self, parts: &mut Parts, mut at: usize) -> usize {
        let bytes = parts.bytes;
        while self.remembers {
            let mut pieces = parts.from(at);
            while let Some(piece) = pieces.split_off_first() {
                // The two bytes that end a line have an empty part between them.
                if piece.start() < at {
                    continue;
                }
                match self.repeated_line(bytes, *piece) {
                    Some(next) => at = next,
                    None => return at,
                }
                if let Some(chunk) = self.chunk
                    && self.follows() == Follows::default()
                    && self.out.last_other_line != Some(self.out.newlines - 1)
                    && pieces.first().is_some_and(|next| next.start() == at)
                {
                    let place = (chunk as u32, self.out.newlines);
                    let counted =
                        count_quiet(&mut self.known.meanings.counts, pieces, bytes, place);
                    self.out.newlines += counted as u32;
                    let counted = pieces.split_off(..counted).unwrap_or_default();
                    at = counted.last().map_or(at, |last| last.end() + 1);
                }
            }
        }
        at
    }

    /// Returns where the next line starts.
    #[inline(always)]
    fn repeated_line(&mut self, bytes: &[u8], piece: Piece) -> Option<usize> {
        let (at, counts) = (piece.start(), &self.known.meanings.counts);
        let (number, count) = counts.find(key(piece.hash, self.follows()))?;
        let Count {
            effects,
            shows_progress,
            is_whole_line,
            ..
        } = *count;
        let next =
            next_line(bytes, piece.end()).filter(|next| is_whole_line && next - at <= MAX_TEXT)?;
        self.take_again(number, at);
        self.pass_line();
        self.heed(effects);
        if !effects.only_nccl {
            self.other_line(at..if effects.is_of_note { at } else { next - 1 });
        }
        if shows_progress {
            self.progress.push(piece.end());
        }
        self.out.newlines += 1;
        Some(next)
    }

    /// Its text is stored.
    #[inline(always)]
    fn take_again(&mut self, number: usize, offset: usize) {
        let Some(chunk) = self.chunk else { return };
        let count = &mut self.known.meanings.counts[number];
        let Count {
            is_settled,
            is_urgent,
            times,
            ..
        } = *count;
        if is_settled && times < u32::MAX {
            count.note(chunk as u32, offset, self.out.newlines);
            if !is_urgent {
                return;
            }
        }
        self.tell_chunk(number, offset, times);
    }

    #[inline(never)]
    fn tell_chunk(&mut self, number: usize, offset: usize, times_before: u32) {
        let Meanings {
            all,
            counts,
            landmarks,
            ..
        } = &mut self.known.meanings;
        let (meaning, count) = (&mut all[number], &mut counts[number]);
        meaning.flag(&mut self.out, offset);
        self.out.calls.push_again(&meaning.inits, self.out.newlines);
        if count.times == times_before {
            meaning.restamp(self.bytes.get(offset..).unwrap_or_default());
            let text = meaning.text.as_deref().unwrap_or_default();
            count.is_settled = meaning.pass_on(text, offset, &mut self.out, &self.known.tallies);
            meaning.passed = meaning.passed.saturating_add(1);
        } else if times_before == 0 && meaning.is_landmark() {
            landmarks.push(number);
        }
    }

    /// Lets a plain INFO line of no use be passed over with the lines around it that come again.
    pub(in crate::sift) fn remember_dull(&mut self, rest: &[u8], length: usize) {
        let digits = self.digits(true);
        let meanings = &mut self.known.meanings;
        let choice = Choice {
            only_nccl: true,
            ..Choice::default()
        };
        let key = meanings.key(rest, Follows::default(), digits);
        let has_time_in = |columns| {
            str::from_utf8(&rest[..length])
                .is_ok_and(|text| stamped::has_time_in(columns, rest, text))
        };
        if meanings.counts.find(key).is_none() && self.stamps.is_none_or(has_time_in) {
            let ((readings, inits, stamp, passed), text) = (Default::default(), Some("".into()));
            let meaning = Meaning {
                choice,
                readings,
                inits,
                text,
                stamp,
                passed,
            };
            let count = Count {
                is_settled: true,
                is_whole_line: true,
                effects: choice.into(),
                ..Count::default()
            };
            meanings.remember(key, count, meaning);
        }
    }

    /// Takes a part whose text is stored, so that it need not be read.
    pub(in crate::sift) fn take_known(
        &mut self,
        key: u64,
        offset: usize,
        is_whole_line: bool,
    ) -> Option<Effects> {
        let meanings = &mut self.known.meanings;
        let (number, _) = meanings.counts.find(key)?;
        meanings.all[number].text.as_ref()?;
        let count = &mut meanings.counts[number];
        count.is_whole_line |= is_whole_line;
        let Count { effects, .. } = *count;
        self.take_again(number, offset);
        self.came_again = true;
        Some(effects)
    }

    fn read(
        &mut self,
        part: &Part,
        choose: impl FnOnce(&mut Self) -> Choice,
    ) -> (Choice, Vec<(Kind, Range<usize>)>) {
        let alike = part.alike.filter(|_| self.scanner.tuned);
        if let Some(choice) = alike.and_then(|key| self.known.meanings.alike.get(&key)) {
            return (*choice, Vec::new());
        }
        let (line, updates) = (self.out.newlines, self.out.calls.updates());
        let choice = choose(self);
        self.out
            .calls
            .stamp_last_call(line, || Stamp::of_line(part.raw));
        let readings = match part.message {
            _ if !part.may_be_reading => Vec::new(),
            Some(message) => Vec::from_iter(self.reading(part, message)),
            None => self.readings(part),
        };
        if !choice.is_particular && readings.is_empty() && self.out.calls.updates() == updates {
            self.known
                .meanings
                .alike
                .extend(alike.map(|key| (key, choice)));
        }
        (choice, readings)
    }

    /// Keeps and counts what is of use in `part`.
    pub(in crate::sift) fn take(
        &mut self,
        part: &Part,
        choose: impl FnOnce(&mut Self) -> Choice,
    ) -> Effects {
        let meanings = &mut self.known.meanings;
        if let Some((number, _)) = meanings.counts.find(part.key) {
            let count = &mut meanings.counts[number];
            count.shows_progress = !count.effects.is_of_note
                && !count.effects.only_nccl
                && self
                    .scanner
                    .corpus
                    .shows_progress(part.raw.trim_ascii_end());
            meanings.all[number].text = Some(part.text.into());
            meanings.bytes += part.text.len();
            meanings.stored += 1;
            return self
                .take_known(part.key, part.offset, part.is_whole_line)
                .unwrap_or_default();
        }
        let updates = self.out.calls.updates();
        let (choice, readings) = self.read(part, choose);
        let mut meaning = Meaning {
            choice,
            readings: readings.into(),
            inits: Box::default(),
            text: None,
            stamp: self.stamps.filter(|_| part.is_whole_line),
            passed: 0,
        };
        meaning.flag(&mut self.out, part.offset);
        meaning.pass_on(part.text, part.offset, &mut self.out, &self.known.tallies);
        let meanings = &mut self.known.meanings;
        if self.remembers
            && let Some(inits) = self.out.calls.inits_since(updates)
            && meaning.stamp.is_none_or(|columns| {
                // A time right in front of NCCL's words may be its own, which tells when the ranks met.
                stamped::has_time_in(columns, &self.bytes[part.offset..], part.text)
                    && (inits.is_empty() || Stamp::of_line(part.raw).is_none())
            })
        {
            meaning.inits = inits;
            let is_flagged = choice.damaged || choice.opens_stack;
            let count = Count {
                is_urgent: is_flagged || meaning.is_landmark() || !meaning.inits.is_empty(),
                effects: choice.into(),
                ..Count::default()
            };
            meanings.remember(part.key, count, meaning);
        }
        choice.into()
    }
}

/// Counts the lines of NCCL's that need nothing else, for as long as they come, and returns how many they are.
#[inline(never)]
fn count_quiet(
    counts: &mut Memo<Count>,
    pieces: &[Piece],
    bytes: &[u8],
    (chunk, first_line): (u32, u32),
) -> usize {
    let mut line = first_line;
    for piece in pieces {
        match counts.at_a_glance(piece.hash) {
            Some(count) if count.is_quiet() && bytes.get(piece.end()) == Some(&b'\n') => {
                count.note(chunk, piece.start(), line);
            }
            _ => break,
        }
        line += 1;
    }
    (line - first_line) as usize
}
