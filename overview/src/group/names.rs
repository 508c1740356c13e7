//! What a path says about the job that wrote the file.

use std::sync::LazyLock;

use itertools::Itertools;
use rayon::prelude::*;
use regex::{Captures, Regex};
use rustc_hash::FxHashSet;
use triage_parser::Time;

/// `!` parts a bundle or a digest from its member.
pub(super) const SEPARATORS: [char; 2] = ['/', '!'];
/// A shorter number in a name is more often something else, such as a host's or a rank's.
const ID_DIGITS: usize = 4;
/// Words after which a number is no job's id.
const COUNTED: &[&str] = &[
    "batch", "bs", "cn", "gpu", "host", "iter", "len", "nid", "node", "pid", "port", "rank",
    "seed", "seq", "step", "task", "worker",
];

macro_rules! pattern {
    ($name:ident, $text:expr) => {
        static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($text).expect("the pattern is valid"));
    };
}

pattern!(WRAPPING, r"(?:\.(?:gz|zst|xz|bak|old|orig)|~)*$");
pattern!(
    STREAM,
    r"(?:(?:[._-]|(?-u:\b))(?:std)?(?:out|err|output|error))?(?:\.(?:log(?:\.[0-9]{1,2})?|txt|[oe]))?$"
);
pattern!(
    TORCHRUN,
    r"([^/!]*)_[a-z0-9_]{8}/attempt_[0-9]+/[0-9]+/[^/]*$"
);
pattern!(
    SLURM,
    r"^slurm[-_]([0-9]{1,12})(?:_([0-9]{1,9}))?(?:[.-]|$)"
);
pattern!(
    SUBMITIT,
    r"^([0-9]{1,12})(?:_([0-9]{1,9}))?_[0-9]+_log\.(?:out|err)$"
);
pattern!(PBS_AND_LSF, r"\.[oe]([0-9]{3,12})(?:[.-]([0-9]{1,9}))?$");
pattern!(
    PBS_SPOOL,
    r"^([0-9]{1,12})(?:\[([0-9]{1,9})\])?\..*\.(?:OU|ER)$"
);
pattern!(
    BATCH_OUTPUT,
    r"^(.*)\.(?:(?:std)?(?:out|err)|output|error|[oe])(?:\.(?:log|txt))?$"
);
pattern!(
    STAMP,
    r"(?:^|[^0-9])(20[0-9]{2})[-_.]?([01][0-9])[-_.]?([0-3][0-9])[-_T./ ]{0,2}([0-2][0-9])[-_:.h]?([0-5][0-9])(?:[-_:.m]?([0-5][0-9]))?(?:[^0-9]|$)"
);
pattern!(
    NUMBERED_RUN,
    r"^(?:version_|run[-_]?)[0-9]+$|^(?:(?:job|slurm)[-_]?)?[1-9][0-9]{3,}$"
);

/// A scheduler's id of a job, or of one task of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct JobId {
    pub number: u64,
    pub task: Option<u32>,
}

/// How far a number in a file's name can be trusted to be a job's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NamedId {
    /// In the form that a scheduler gives by default.
    Sure(JobId),
    /// As in `NAME-ID.out`.
    Likely(u64),
    /// As in `NAME-ID_3.out`, which is an array's task or one host's part of a job.
    TaskOrPart(JobId),
}

/// A folder that a program makes anew for each run, or a file that has the time of its run in its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run<'a> {
    /// What comes before its name.
    pub parent: &'a str,
    pub name: &'a str,
    pub started: Option<Time>,
    pub is_folder: bool,
}

/// One file's path, taken apart.
pub(super) struct Name<'a> {
    pub path: &'a str,
    /// With its closing separator.
    pub folder: &'a str,
    pub file: &'a str,
    pub id: Option<NamedId>,
    /// The outermost first.
    pub runs: Vec<Run<'a>>,
    /// From torchrun's `ID_RANDOM/attempt_N/LOCAL_RANK/`.
    pub rendezvous: Option<&'a str>,
}

impl<'a> Name<'a> {
    /// Numbers mean what their neighbours mean: a series that starts at 0 counts ranks or tasks, and not jobs.
    pub(super) fn of_all(paths: &[&'a str]) -> Vec<Self> {
        let counted_from_zero: FxHashSet<&str> = paths
            .iter()
            .flat_map(|path| {
                numbers(path)
                    .filter(|(_, digits)| *digits == "0")
                    .map(|(at, _)| &path[..at])
            })
            .collect();
        paths
            .par_iter()
            .map(|path| Self::new(path, &counted_from_zero))
            .collect()
    }

    fn new(path: &'a str, counted_from_zero: &FxHashSet<&str>) -> Self {
        let folder = folder_of(path);
        let file = without_wrapping(&path[folder.len()..]);
        let is_counter = |at: usize| counted_from_zero.contains(&path[..at]);
        let id = id_in(file).filter(|(at, _)| !is_counter(folder.len() + at));
        let rendezvous = captures(&TORCHRUN, path).and_then(|found| found.get(1));
        Self {
            path,
            folder,
            file,
            id: id.map(|(_, id)| id),
            runs: runs(path, is_counter),
            rendezvous: rendezvous.map(|id| id.as_str()).filter(|id| *id != "none"),
        }
    }

    /// The numbers that could be a job's id, the innermost first, each with whether a folder's name holds it.
    pub(super) fn long_numbers(&self) -> impl Iterator<Item = (u64, bool)> {
        let long = numbers(self.path)
            .filter(|(_, digits)| digits.len() >= ID_DIGITS && !digits.starts_with('0'));
        let found =
            long.filter_map(|(at, digits)| Some((digits.parse().ok()?, at < self.folder.len())));
        found.collect_vec().into_iter().rev()
    }
}

/// Most names do not match, and to make room for groups costs more than the search.
fn captures<'a>(form: &Regex, name: &'a str) -> Option<Captures<'a>> {
    form.is_match(name).then(|| form.captures(name))?
}

/// Each run of digits, with where it starts.
fn numbers(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let runs = text
        .split(|c: char| !c.is_ascii_digit())
        .filter(|digits| !digits.is_empty());
    runs.map(|digits| (digits.as_ptr().addr() - text.as_ptr().addr(), digits))
}

fn without_wrapping(path: &str) -> &str {
    &path[..WRAPPING
        .find(path)
        .map_or(path.len(), |found| found.start())]
}

/// The parts of a path that could be a host's name: each name, and what stands before and after each dash in it.
pub(super) fn mentions(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/', '!', '.']).flat_map(|word| {
        let parts = word
            .match_indices(['-', '_'])
            .flat_map(|(at, _)| [&word[..at], &word[at + 1..]]);
        parts.chain([word])
    })
}

/// The folder that holds a file or folder, with its closing separator.
pub(super) fn folder_of(path: &str) -> &str {
    let inner = path.strip_suffix(SEPARATORS).unwrap_or(path);
    &path[..inner.rfind(SEPARATORS).map_or(0, |at| at + 1)]
}

/// A folder and those above it, down to the empty path.
pub(super) fn ancestors(folder: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder), |folder| {
        (!folder.is_empty()).then(|| folder_of(folder))
    })
}

/// The innermost folder that holds all these files.
pub(super) fn common_folder<'a>(mut paths: impl Iterator<Item = &'a str>) -> &'a str {
    let first = paths.next().map_or("", folder_of);
    paths.fold(first, |common, path| {
        ancestors(common)
            .find(|folder| path.starts_with(folder))
            .unwrap_or("")
    })
}

/// What the output and error streams of one command share, as do a file and its backup or rotated parts,
/// and the logs of one torchrun.
pub(super) fn stem(path: &str) -> &str {
    if let Some(attempt) = path.rfind("/attempt_").filter(|_| TORCHRUN.is_match(path)) {
        return &path[..attempt];
    }
    let path = without_wrapping(path);
    &path[..STREAM.find(path).map_or(path.len(), |found| found.start())]
}

/// Like [`stem`], and equal too for the logs of a launcher's workers. Each launch writes to the same ones, so those of
/// higher ranks may be left from an earlier attempt.
pub(super) fn series(path: &str) -> &str {
    let stem = stem(path);
    let unnumbered = stem.trim_end_matches(|c: char| c.is_ascii_digit());
    let word = unnumbered[folder_of(unnumbered).len()..].trim_end_matches(['.', '_', '-']);
    if matches!(word, "workerlog" | "worker" | "rank") {
        unnumbered
    } else {
        stem
    }
}

/// The id in a file's name, and where it starts.
fn id_in(file: &str) -> Option<(usize, NamedId)> {
    if let Some(found) = [&SLURM, &SUBMITIT, &PBS_AND_LSF, &PBS_SPOOL]
        .iter()
        .find_map(|form| captures(form, file))
    {
        let task = found.get(2).and_then(|task| task.as_str().parse().ok());
        return Some((
            found.get(1)?.start(),
            NamedId::Sure(JobId {
                number: found[1].parse().ok()?,
                task,
            }),
        ));
    }
    let stem = captures(&BATCH_OUTPUT, file)?.get(1)?.as_str();
    let stamp = STAMP.find(stem).map_or(0..0, |stamp| stamp.range());
    let task_after = |end: usize| {
        stem[end..]
            .strip_prefix(['_', '-', '.'])?
            .parse::<u32>()
            .ok()
    };
    let is_id = |(at, digits): &(usize, &str)| {
        let (before, after) = (&stem[..*at], &stem[at + digits.len()..]);
        let is_word =
            (before.is_empty() || before.ends_with(['_', '-', '.']) || before.ends_with("job"))
                && !after.starts_with(|c: char| c.is_ascii_alphabetic());
        let word_before = before.rsplit(['_', '-', '.']).find(|word| !word.is_empty());
        let is_last = after.is_empty() || task_after(at + digits.len()).is_some();
        let is_date = digits.len() == 8 && digits.starts_with("202");
        is_word
            && (digits.len() > ID_DIGITS || digits.len() == ID_DIGITS && is_last)
            && !digits.starts_with('0')
            && !is_date
            && !stamp.contains(at)
            && !word_before.is_some_and(|word| COUNTED.contains(&word))
    };
    let (at, digits) = numbers(stem)
        .filter(is_id)
        .max_by_key(|(_, digits)| digits.len())?;
    let number = digits.parse().ok()?;
    let id = match task_after(at + digits.len()) {
        Some(task) => NamedId::TaskOrPart(JobId {
            number,
            task: Some(task),
        }),
        None => NamedId::Likely(number),
    };
    Some((at, id))
}

fn runs(path: &str, is_counter: impl Fn(usize) -> bool) -> Vec<Run<'_>> {
    let mut runs = Vec::new();
    for found in STAMP.captures_iter(path) {
        let (Some(year), Some(minute)) = (found.get(1), found.get(5)) else {
            continue;
        };
        let second = found.get(6).map_or("00", |second| second.as_str());
        let text = format!(
            "{}-{}-{}T{}:{}:{second}",
            &found[1], &found[2], &found[3], &found[4], &found[5]
        );
        let Some(started) = Time::parse(&text) else {
            continue;
        };
        let start = folder_of(&path[..year.end()]).len();
        let end = path[minute.end()..]
            .find(SEPARATORS)
            .map(|length| minute.end() + length);
        let name = &path[start..end.unwrap_or(path.len())];
        // A bundle is named for when it was made.
        if !path[start + name.len()..].starts_with('!') {
            runs.push(Run {
                parent: &path[..start],
                name,
                started: Some(started),
                is_folder: end.is_some(),
            });
        }
    }
    for folder in ancestors(folder_of(path)).filter(|folder| folder.ends_with('/')) {
        let parent = folder_of(folder);
        let name = &folder[parent.len()..folder.len() - 1];
        let is_rank = name.starts_with(|c: char| c.is_ascii_digit()) && is_counter(parent.len());
        let is_year_or_day = matches!(name.len(), 4 | 8) && name.starts_with("202");
        if NUMBERED_RUN.is_match(name)
            && !is_rank
            && !is_year_or_day
            && runs.iter().all(|run| run.parent != parent)
        {
            runs.push(Run {
                parent,
                name,
                started: None,
                is_folder: true,
            });
        }
    }
    runs.sort_by_key(|run| run.parent.len());
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(path: &str) -> Option<NamedId> {
        Name::of_all(&[path]).remove(0).id
    }

    #[test]
    fn ids_come_from_the_names_that_schedulers_write() {
        let sure = |number, task| Some(NamedId::Sure(JobId { number, task }));
        assert_eq!(id("logs/slurm-7.out.gz"), sure(7, None));
        assert_eq!(id("slurm-4411_3.out"), sure(4411, Some(3)));
        assert_eq!(id("4411_0_log.err"), sure(4411, None));
        assert_eq!(id("train.sh.e90210"), sure(90210, None));
        assert_eq!(id("901[2].pbs01.OU"), sure(901, Some(2)));
        assert_eq!(
            id("sft-30b_370195_maxlen512.err"),
            Some(NamedId::Likely(370_195))
        );
        assert_eq!(id("ulysses-1026.output"), Some(NamedId::Likely(1026)));
        for other in [
            "gpu-1017.out",
            "lrdn0411.out",
            "rank_1024.err",
            "a_20250723_101500.out",
            "nccl.a.25676.log",
        ] {
            assert_eq!(id(other), None, "{other}");
        }
    }

    #[test]
    fn a_series_from_zero_counts_tasks() {
        let names = Name::of_all(&["a/slurm-0.out", "a/slurm-1.out", "r/0/log", "r/4096/log"]);
        assert!(
            names
                .iter()
                .all(|name| name.id.is_none() && name.runs.is_empty())
        );
    }

    #[test]
    fn run_folders_are_known_by_their_names() {
        let runs = |path| {
            Name::of_all(&[path])[0]
                .runs
                .iter()
                .map(|run| run.name)
                .collect_vec()
        };
        assert_eq!(
            runs("outputs/2026-03-02/08-14-05/train.log"),
            ["2026-03-02/08-14-05"]
        );
        assert_eq!(
            runs("version_3/wandb/run-20260302_081405-ab/files/output.log"),
            ["version_3", "run-20260302_081405-ab"]
        );
        assert_eq!(runs("logs/202507231855.log"), ["202507231855.log"]);
        assert!(runs("2026/20260302/gpu-7/attempt_0/3/stderr.log").is_empty());
    }

    #[test]
    fn the_streams_of_one_command_share_a_stem() {
        assert_eq!(stem("a/train.err.gz"), stem("a/train.out"));
        assert_eq!(stem("a/stderr.log"), stem("a/stdout.log"));
        assert_eq!([stem("job.log.bak"), stem("job.log.1")], ["job"; 2]);
        assert_eq!(
            stem("n/none_ab12cd34/attempt_1/0/stderr.log"),
            "n/none_ab12cd34"
        );
        assert_eq!(stem("layout.log"), "layout");
        assert_eq!(series("log/workerlog.0"), series("log/workerlog.7"));
        assert_ne!(series("lora_rank8.log"), series("lora_rank16.log"));
    }
}
