//! Cuts a stream into chunks of whole lines.

use std::{
    io::{self, Read},
    ops::Deref,
};

use memchr::{memchr, memrchr, memrchr_iter};

use crate::{select::FOLLOW, sift::MAX_TEXT, tail::Tail};

/// A longer line is read in pieces, and a message that straddles two of them is lost.
pub(crate) const MAX_LINE: usize = 4 << 20;
const BLOCK: usize = 64 << 10;
const MAX_CONTEXT: usize = (FOLLOW as usize + 1) * (MAX_TEXT + 1);

/// Bytes that are filled again and again. A `Vec` would have to be zeroed before each read.
#[derive(Default)]
pub(crate) struct Buffer {
    room: Vec<u8>,
    filled: usize,
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.room[..self.filled]
    }
}

impl Buffer {
    fn spare(&mut self, size: usize) -> &mut [u8] {
        self.room.resize(self.room.len().max(self.filled + size), 0);
        &mut self.room[self.filled..][..size]
    }

    fn into_vec(mut self) -> Vec<u8> {
        self.room.truncate(self.filled);
        self.room
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.spare(bytes.len()).copy_from_slice(bytes);
        self.filled += bytes.len();
    }
}

pub(crate) struct Chunks<R> {
    reader: Source<R>,
    /// What was read ahead, and how much of it has been passed on.
    held: (Vec<u8>, usize),
    /// It fits one chunk, so it was left where it is.
    is_in_buffer: bool,
    size: usize,
    /// The last lines of the previous chunk, and then the start of a line that it could not finish.
    carry: Vec<u8>,
    context: usize,
    next: usize,
    offset: u64,
    drained: bool,
    pub ended: bool,
    /// A line was cut elsewhere than at a carriage return.
    pub cut: bool,
}

pub(crate) struct Chunk {
    pub number: usize,
    /// Where in the stream it starts.
    pub offset: u64,
    /// The length of the lines at the front that belong to the previous chunk. They say what the first line continues.
    pub context: usize,
    pub is_last: bool,
}

impl<R: Read> Chunks<R> {
    pub(crate) fn new(reader: R, size: usize) -> Self {
        // Then a line that is too long always comes to stand first in its chunk, so it is cut at the same places.
        let size = size.clamp(1, MAX_LINE / 2);
        let (reader, held) = (
            Source {
                reader,
                ended: false,
                error: None,
                tail: Tail::default(),
            },
            Default::default(),
        );
        Self {
            reader,
            held,
            is_in_buffer: false,
            size,
            carry: Vec::new(),
            context: 0,
            next: 0,
            offset: 0,
            drained: false,
            ended: false,
            cut: false,
        }
    }

    /// Reads on until `look` finds its answer in a block, or `limit` bytes are held. The chunks still get them all,
    /// if the first is read into `spare`.
    pub(crate) fn look_ahead<T>(
        &mut self,
        spare: &mut Buffer,
        limit: usize,
        mut look: impl FnMut(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let (held, mut found) = (spare, None);
        held.filled = 0;
        while found.is_none() && held.len() < limit && !self.reader.ended {
            let start = held.len();
            self.reader.read_block(held, BLOCK);
            found = look(&held[start..]);
        }
        self.is_in_buffer = held.len() <= self.size;
        if !self.is_in_buffer {
            self.held.0 = std::mem::take(held).into_vec();
        }
        found
    }

    pub(crate) fn read_into(&mut self, buffer: &mut Buffer) -> Option<Chunk> {
        if self.ended {
            return None;
        }
        if !self.is_in_buffer {
            buffer.filled = 0;
        }
        buffer.extend(&self.carry);
        self.carry.clear();
        let mut searched = self.context;
        let end = loop {
            self.fill(buffer);
            let limit = self.context + MAX_LINE;
            if buffer.len() > limit && memchr(b'\n', &buffer[searched.min(limit)..limit]).is_none()
            {
                let redrawn = memrchr(b'\r', &buffer[limit - MAX_LINE / 2..limit]);
                self.cut |= redrawn.is_none();
                break redrawn.map_or(limit, |at| limit - MAX_LINE / 2 + at + 1);
            } else if self.drained {
                self.ended = true;
                break buffer.len();
            } else if let Some(at) = memrchr(b'\n', &buffer[searched..]) {
                break searched + at + 1;
            }
            searched = buffer.len();
        };
        let floor = end.saturating_sub(MAX_CONTEXT);
        let line_starts = memrchr_iter(b'\n', &buffer[floor..end])
            .map(|at| floor + at + 1)
            .chain((floor == 0).then_some(0));
        let start = line_starts.take(FOLLOW as usize + 1).last().unwrap_or(end);
        self.carry.extend_from_slice(&buffer[start..]);
        buffer.filled = end;
        self.next += 1;
        let offset = self.offset;
        self.offset += (end - self.context) as u64;
        Some(Chunk {
            offset,
            number: self.next - 1,
            is_last: self.ended,
            context: std::mem::replace(&mut self.context, end - start),
        })
    }

    pub(crate) fn finish(self) -> (Tail, Option<io::Error>) {
        (self.reader.tail, self.reader.error)
    }

    fn fill(&mut self, buffer: &mut Buffer) {
        let (ahead, passed) = &mut self.held;
        let mut held = self.size.min(ahead.len() - *passed);
        buffer.extend(&ahead[*passed..][..held]);
        *passed += held;
        if std::mem::take(&mut self.is_in_buffer) {
            held = buffer.len();
        }
        if held < self.size {
            self.held = Default::default();
            self.reader.read_block(buffer, self.size - held);
            self.drained = self.reader.ended;
        }
    }
}

/// A reader that ends at its first error.
struct Source<R> {
    reader: R,
    ended: bool,
    error: Option<io::Error>,
    tail: Tail,
}

impl<R: Read> Source<R> {
    fn read_block(&mut self, buffer: &mut Buffer, size: usize) {
        let (start, end) = (buffer.filled, buffer.filled + size);
        while buffer.filled < end && !self.ended {
            match self.reader.read(buffer.spare(end - buffer.filled)) {
                Ok(read) => (buffer.filled, self.ended) = (buffer.filled + read, read == 0),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => (self.ended, self.error) = (true, Some(error)),
            }
        }
        self.tail.push(&buffer[start..]);
    }
}
