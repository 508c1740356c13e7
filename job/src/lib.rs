//! Correlates the excerpts of all logs into one job: its attempts, and in each the processes, hosts and work.
//! It does not know what is wrong.

mod attempts;
mod callers;
mod communicators;
mod copies;
mod cut_off;
mod dumps;
mod engine;
mod entry;
mod firsts;
mod hosts;
mod identity;
mod job;
mod late_banners;
mod layout;
mod logged_traceback;
mod own_report;
mod parsed;
mod paths;
mod platform;
mod pods;
mod process;
mod read;
mod resolve;
mod stacks;
mod traceback;
mod work;

pub use callers::Caller;
pub use communicators::{Communicator, Member};
pub use cut_off::cut_off_traceback;
pub use dumps::{DumpFile, UnusedDump};
pub use entry::{Content, Entry, Exception, Fate, LogId, ProcessId, Stream, TracebackLine, Writer};
pub use firsts::Firsts;
pub use hosts::Host;
pub use identity::{Identity, short_name};
pub use job::Job;
pub use paths::is_rare_pid;
pub use platform::{Launcher, Platform};
pub use process::{Part, Process, Stage};
pub use stacks::Stack;
pub use work::{Finish, Proof, Resumption, Work};
