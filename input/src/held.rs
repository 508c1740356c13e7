//! Excerpts at rest. Past a budget they are compressed, so that a folder of many jobs fits in memory.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use triage_parser::{Shape, clocks::Clocks, messages, nccl::Event};
use triage_scan::Excerpt;

/// How many bytes of excerpts stay as they are.
const UNPACKED_BYTES: usize = 160 << 20;
/// A large job will be opened whole, so packing it saves nothing. Each of its ranks may take so many bytes.
const UNPACKED_BYTES_PER_RANK: usize = 16 << 10;
/// What a kept line or call costs besides its text.
const ITEM_BYTES: usize = 64;
/// About what the kept part of a dump takes.
const DUMP_BYTES: usize = 16 << 10;

/// One file's excerpt, which may have to be unpacked.
pub struct Held {
    /// The whole excerpt, or only its path, problem and count of lines.
    pub(crate) excerpt: Excerpt,
    pub(crate) packed: Option<(Box<[u8]>, Clocks)>,
    /// The digest that held it, and whether the user named that.
    pub(crate) digest: Option<(String, bool)>,
    pub(crate) file: Option<PathBuf>,
}

/// The memory for excerpts that are not packed.
pub(crate) struct Budget {
    allowed: AtomicUsize,
    spent: AtomicUsize,
}

impl Budget {
    fn of(bytes: usize) -> Self {
        Self {
            allowed: bytes.into(),
            spent: 0.into(),
        }
    }

    pub(crate) fn usual() -> Self {
        Self::of(UNPACKED_BYTES)
    }

    /// For a caller that needs every excerpt at once.
    pub(crate) fn unlimited() -> Self {
        Self::of(usize::MAX)
    }

    fn has_room(&self, excerpt: &Excerpt) -> bool {
        let has_room = || self.spent.load(Relaxed) < self.allowed.load(Relaxed);
        has_room() || {
            let ranks = first_communicators_size(excerpt).unwrap_or(0) as usize;
            self.allowed
                .fetch_max(ranks.saturating_mul(UNPACKED_BYTES_PER_RANK), Relaxed);
            has_room()
        }
    }

    /// The excerpt that uses the budget up is not packed, so a job in one file never is.
    pub(crate) fn hold(&self, mut excerpt: Excerpt) -> Held {
        let lines = excerpt
            .lines
            .iter()
            .map(|line| line.text.len() + ITEM_BYTES);
        let calls = excerpt
            .calls
            .iter()
            .map(|track| track.tail.len() * ITEM_BYTES);
        let size =
            lines.chain(calls).sum::<usize>() + usize::from(excerpt.dump.is_some()) * DUMP_BYTES;
        if self.has_room(&excerpt) {
            self.spent.fetch_add(size, Relaxed);
            excerpt.lines.shrink_to_fit();
            return excerpt.into();
        }
        let json = serde_json::to_vec(&excerpt).expect("an excerpt is valid JSON");
        let packed = zstd::bulk::compress(&json, 1).expect("memory can be written");
        let clocks = excerpt.clocks();
        let outside = Excerpt {
            path: excerpt.path,
            problem: excerpt.problem,
            line_count: excerpt.line_count,
            growing: excerpt.growing,
            ..Excerpt::default()
        };
        Held {
            packed: Some((packed.as_slice().into(), clocks)),
            ..outside.into()
        }
    }
}

fn first_communicators_size(excerpt: &Excerpt) -> Option<u32> {
    let inits = excerpt
        .lines
        .iter()
        .filter(|line| line.text.contains(" - Init "));
    inits
        .flat_map(|line| messages(&line.text))
        .find_map(|message| {
            let Shape::Nccl(line) = message.shape else {
                return None;
            };
            match line.event()? {
                Event::Comm(comm) => Some(comm.size),
                _ => None,
            }
        })
}

impl From<Excerpt> for Held {
    fn from(excerpt: Excerpt) -> Self {
        Self {
            excerpt,
            packed: None,
            digest: None,
            file: None,
        }
    }
}

impl Held {
    /// As the user gave it.
    pub fn path(&self) -> &str {
        &self.excerpt.path
    }

    /// Why the file was read only in part, or not at all.
    pub fn problem(&self) -> Option<&str> {
        self.excerpt.problem.as_deref()
    }

    /// How many lines the file has. A dump has none.
    pub fn line_count(&self) -> u64 {
        self.excerpt.line_count
    }

    /// The file on disk that it was read from, which may be a bundle or a digest. A pipe is none.
    pub fn on_disk(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Its [`Excerpt::clocks`], which are known without unpacking it.
    pub fn clocks(&self) -> Clocks {
        match self.packed {
            Some((_, clocks)) => clocks,
            None => self.excerpt.clocks(),
        }
    }

    /// The whole excerpt.
    pub fn open(&self) -> Cow<'_, Excerpt> {
        let Some((packed, _)) = &self.packed else {
            return Cow::Borrowed(&self.excerpt);
        };
        let json = zstd::decode_all(&**packed).expect("this process packed it");
        Cow::Owned(Excerpt {
            path: self.excerpt.path.clone(),
            problem: self.excerpt.problem.clone(),
            growing: self.excerpt.growing,
            ..serde_json::from_slice(&json).expect("this process wrote it")
        })
    }

    /// Like [`Self::open`], with no copy.
    pub fn into_excerpt(self) -> Excerpt {
        match self.packed {
            Some(_) => self.open().into_owned(),
            None => self.excerpt,
        }
    }
}

#[cfg(test)]
mod tests {
    use triage_scan::Line;

    use super::*;

    #[test]
    fn an_excerpt_past_the_budget_is_packed_and_opens_whole() {
        let line = Line {
            number: 2,
            text: "NCCL WARN \"x\"\u{1b}".into(),
            count: 3,
        };
        let excerpt = Excerpt {
            path: "a.log".into(),
            lines: vec![line],
            line_count: 9,
            last_other_line: 4,
            ..Excerpt::default()
        };
        let budget = Budget::of(1);
        let (first, second) = (budget.hold(excerpt.clone()), budget.hold(excerpt.clone()));
        assert!(first.packed.is_none() && second.excerpt.lines.is_empty());
        assert_eq!(second.into_excerpt(), excerpt);
    }

    #[test]
    fn a_large_job_has_room_of_its_own() {
        let text =
            "a:1:1 [0] NCCL INFO comm 0x1 rank 0 nranks 4096 cudaDev 0 busId 1 - Init COMPLETE";
        let excerpt = Excerpt {
            lines: vec![Line {
                number: 1,
                text: text.into(),
                count: 1,
            }],
            ..Excerpt::default()
        };
        assert!(Budget::of(0).hold(excerpt).packed.is_none());
    }
}
