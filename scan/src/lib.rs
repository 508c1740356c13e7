//! Reduces a log of any size to an [`Excerpt`]: the original lines that a diagnosis can use, and counters for the rest.

mod anchors;
mod calls;
mod chunks;
mod excerpt;
mod fingerprint;
mod fold;
mod inspected;
mod mask;
mod memo;
mod merge;
mod scanner;
mod select;
mod sift;
mod stacks;
mod steps;
mod summaries;
mod surroundings;
mod table;
mod tail;
mod thin;
mod trial;
mod workers;

pub use calls::{CallTimes, CallTrack};
pub use excerpt::{Excerpt, Line};
pub use inspected::Inspected;
pub use mask::{mask_all, mask_lines, mask_path, mask_secrets};
pub use scanner::Scanner;
pub use select::hit_of;
pub use stacks::{StackDump, Stacks, ThreadDump};
pub use steps::StepSample;
pub use thin::{StartUp, repeated_lines};
pub use trial::{load_corpus, rule_of, why_not};
