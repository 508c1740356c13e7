//! One line or one dump in, typed values out. Nothing here knows of files, threads or other lines.

pub mod benchmark;
pub mod clocks;
pub mod dump;
mod grammar;
pub mod inspector;
pub mod kubernetes;
pub mod memory;
mod message;
pub mod nccl;
mod prefix;
pub mod progress;
pub mod python;
pub mod ras;
pub mod remarks;
pub mod scheduler;
pub mod setup;
pub mod severity;
mod signal;
pub mod stack;
pub mod step_time;
mod supervisor;
mod terminal;
mod time;
pub mod timings;
pub mod torchrun;
pub mod watchdog;

pub use grammar::{rank_list, words_without_numbers};
pub use message::{INTERRUPTIONS, Message, Shape, has_text, is_interrupted, messages};
pub use prefix::{Prefix, Seat};
pub use signal::signal_name;
pub use supervisor::Supervisor;
pub use terminal::{plain, uncoloured};
pub use time::{Time, uptime};

/// Every line that has a [`Shape`] holds one of these, of [`stack::ANCHORS`] or of [`kubernetes::ANCHORS`], so a
/// reader may skip the lines that hold none.
pub const ANCHORS: &[&str] = &[
    "NCCL ",
    "RCCL ",
    "Error",
    "Exception",
    "Traceback (most",
    "File \"",
    "Last error:",
    "During handling of the",
    "The above exception was",
    " recvbuff ",
    "--- Logging error",
    "ProcessGroup",
    "[TC]",
    "[c10d]",
    "host      : ",
    "(local_rank: ",
    "exitcode  : ",
    "Using interface",
    " managed by process",
    "launched up to",
    " operation counts",
    "not launched any",
    ") MISMATCH",
    ") INCOMPLETE",
];

/// Larger ranks and sizes are taken for garbage, so that no number in a log can size an allocation.
pub const MAX_RANKS: u32 = 1 << 20;
