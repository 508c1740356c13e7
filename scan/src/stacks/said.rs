//! What one line of a stack dump says. Threads and ranks share most lines, so each is parsed once for all its like.

use std::sync::Arc;

use triage_parser::stack::{Frame, Line, Thread as Heading};

use super::shared;

/// All of such a line but its place.
pub(crate) struct Said {
    /// Equal for lines with the same labels.
    pub(super) writer: u64,
    pub(super) text: Box<str>,
    pub(super) piece: Piece,
    pub(super) opens: bool,
}

/// A [`Line`] that outlives its text.
pub(super) enum Piece {
    Process(u32),
    Watch {
        pid: u32,
        parent: Option<u32>,
    },
    Parent(u32),
    Crash,
    Thread(Heading),
    /// Only gdb gives the depth.
    Frame(Option<u32>, Arc<Frame>),
    Detached(u32),
    Torn,
    Filler,
}

impl Said {
    pub(crate) fn new(writer: u64, text: &str, line: Line) -> Self {
        let opens = line.opens();
        let piece = match line {
            Line::Process(pid) => Piece::Process(pid),
            Line::Watch(watch) => Piece::Watch {
                pid: watch.pid,
                parent: watch.parent,
            },
            Line::Parent(pid) => Piece::Parent(pid),
            Line::Crash => Piece::Crash,
            Line::Thread(heading) => Piece::Thread(heading),
            Line::Frame(frame) => Piece::Frame(None, shared(frame)),
            Line::Numbered(depth, frame) => Piece::Frame(Some(depth), shared(frame)),
            Line::Detached(pid) => Piece::Detached(pid),
            Line::Torn => Piece::Torn,
            Line::Filler => Piece::Filler,
        };
        Self {
            writer,
            text: text.into(),
            piece,
            opens,
        }
    }
}
