//! Tells jobs apart. To split one job is worse than to merge two, so files stay together unless something parts them.
//!
//! `links` joins the files that certainly belong together into pieces, `assemble` joins pieces folder by folder as
//! `compare` allows, and `side_files` places what does not show a job by itself, such as dumps and kernel logs.
//! `bystanders` then makes sure that no job hides the failure of another.

mod assemble;
mod bystanders;
mod compare;
mod labels;
mod links;
mod names;
mod outline;
mod read;
mod side_files;

use std::str::FromStr;

use itertools::Itertools;
use rayon::prelude::*;
use regex::Regex;
use triage_corpus::Corpus;
use triage_input::Held;
use triage_parser::{Time, clocks::Clocks};
use triage_report::{GroupedBy, Report};
use triage_rules::Known;
use triage_scan::Excerpt;

use self::{links::Piece, names::Name};

/// Among more jobs than this, files are joined only for a reason, and the search for bystanders would take long.
const FEW_JOBS: usize = 32;

/// How the user wants files grouped.
#[derive(Clone, Debug, Default)]
pub enum GroupBy {
    /// By what the files and their names say.
    #[default]
    Auto,
    /// All files are one job.
    None,
    /// Each file is a job, with `NAME.err` beside `NAME.out`.
    File,
    /// Each folder below the one that holds all files is a job.
    Folder,
    /// The first group of this pattern, found in a file's path, is its job's id.
    Pattern(Regex),
}

impl PartialEq for GroupBy {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Pattern(one), Self::Pattern(other)) => one.as_str() == other.as_str(),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl FromStr for GroupBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "auto" => Self::Auto,
            "none" => Self::None,
            "file" => Self::File,
            "folder" => Self::Folder,
            _ => match Regex::new(text).map_err(|error| error.to_string())? {
                pattern if pattern.captures_len() > 1 => Self::Pattern(pattern),
                _ => return Err(
                    r"give auto, none, file, folder, or a pattern with a group, as in 'run(\d+)'"
                        .into(),
                ),
            },
        })
    }
}

/// The files of one job.
#[derive(Clone, Debug)]
pub struct Group {
    /// Differs from that of every other job in the input.
    pub id: String,
    /// Indices into the input, in ascending order. A host's kernel log may be in several jobs.
    pub files: Vec<usize>,
    /// What told it from the others.
    pub grouped_by: GroupedBy,
    /// When the name of its folder or file says that it started.
    pub(crate) named_time: Option<Time>,
    /// The name of its run or else its scheduler's id, which grow from job to job.
    pub(crate) serial: Option<String>,
}

impl Group {
    /// Its excerpts, out of all the `files` that were split.
    pub fn open(&self, files: &[Held]) -> Vec<Excerpt> {
        self.files
            .par_iter()
            .map(|file| files[*file].open().into_owned())
            .collect()
    }
}

/// The id that a scheduler gave the one job that wrote `excerpts`, from their names or lines.
pub fn scheduler_id(excerpts: &[Excerpt]) -> Option<String> {
    let names = Name::of_all(&excerpts.iter().map(|file| &*file.path).collect_vec());
    links::scheduler_id(excerpts, &names).map(labels::spelled)
}

/// The jobs in an input.
#[derive(Debug)]
pub struct Split {
    /// There is at least one.
    pub jobs: Vec<Group>,
    /// The files that fit no job.
    pub unplaced: Vec<usize>,
}

impl Split {
    /// Tells the jobs in `files` apart. There is no answer if the user's rule puts no file in a job.
    pub fn new(corpus: &Corpus, files: &[Held], by: &GroupBy) -> Option<Self> {
        let paths = files.iter().map(Held::path).collect_vec();
        let shared_folder = names::common_folder(paths.iter().copied());
        let first_folder = |path: &str| {
            Some(
                path[shared_folder.len()..]
                    .split_once(names::SEPARATORS)?
                    .0
                    .to_owned(),
            )
        };
        let all_in_one = |id: String, grouped_by| Self {
            jobs: vec![Group {
                id,
                files: (0..files.len()).collect(),
                grouped_by,
                named_time: None,
                serial: None,
            }],
            unplaced: Vec::new(),
        };
        let split = match by {
            GroupBy::Auto => match Self::by_evidence(corpus, files, &paths) {
                split if split.jobs.len() > 1 => split,
                split => all_in_one(
                    split
                        .jobs
                        .first()
                        .map_or(shared_folder, |job| &job.id)
                        .to_owned(),
                    GroupedBy::Contents,
                ),
            },
            GroupBy::None => all_in_one(shared_folder.to_owned(), GroupedBy::Option),
            GroupBy::File => Self::by_key(files, |path| {
                let stem = Some(names::stem(path)).filter(|stem| stem.len() > shared_folder.len());
                Some(stem.unwrap_or(path)[shared_folder.len()..].to_owned())
            }),
            GroupBy::Folder => Self::by_key(files, first_folder),
            GroupBy::Pattern(pattern) => Self::by_key(files, |path| {
                Some(pattern.captures(path)?.get(1)?.as_str().to_owned())
            }),
        };
        (!split.jobs.is_empty()).then_some(split)
    }

    /// The job with this id, or else the only one that has a file or folder of this path or name.
    pub fn find(&self, files: &[Held], id: &str) -> Option<&Group> {
        let is_named = |file: &usize| {
            let path = files[*file].path();
            let folders =
                names::ancestors(names::folder_of(path)).map(|folder| folder.trim_end_matches('/'));
            let mut before = folders
                .chain([path])
                .filter_map(|path| path.strip_suffix(id.trim_end_matches('/')));
            before.any(|before| before.is_empty() || before.ends_with(names::SEPARATORS))
        };
        let by_file = || {
            self.jobs
                .iter()
                .filter(|job| job.files.iter().any(is_named))
                .exactly_one()
                .ok()
        };
        self.jobs.iter().find(|job| job.id == id).or_else(by_file)
    }

    fn by_key(files: &[Held], key: impl Fn(&str) -> Option<String>) -> Self {
        let mut by_key = (0..files.len()).into_group_map_by(|file| key(files[*file].path()));
        let unplaced = by_key.remove(&None).unwrap_or_default();
        let job = |(id, files): (Option<String>, _)| {
            Some(Group {
                id: id?,
                files,
                grouped_by: GroupedBy::Option,
                named_time: None,
                serial: None,
            })
        };
        Self {
            jobs: by_key.into_iter().sorted().filter_map(job).collect(),
            unplaced,
        }
    }

    fn by_evidence(corpus: &Corpus, files: &[Held], paths: &[&str]) -> Self {
        let names = Name::of_all(paths);
        let mut pieces = links::pieces(files, &names);
        // Where the scheduler's ids settle everything, no line needs a closer look.
        let is_settled = pieces.len() == 1 || pieces.iter().all(|piece| piece.job_id.is_some());
        if !is_settled {
            let clocks = Clocks::together(files.par_iter().map(Held::clocks).collect());
            pieces.par_iter_mut().for_each(|piece| {
                piece.outline = read::outline(corpus, files, &piece.files, &clocks)
            });
        }
        let sorted = if pieces.len() > 1 {
            let (jobs, side) = pieces.iter().cloned().partition(Piece::shows_a_job);
            Sorted::new(jobs, side, &names)
        } else {
            Sorted {
                jobs: std::mem::take(&mut pieces),
                unplaced: Vec::new(),
            }
        };
        let judge = |job: &Piece| judge(corpus, files, job);
        let Sorted { jobs, unplaced } = (!is_settled && sorted.jobs.len() <= FEW_JOBS)
            .then(|| bystanders::part(&pieces, &sorted, &names, judge))
            .flatten()
            .unwrap_or(sorted);
        Self {
            jobs: labels::groups(jobs, &names),
            unplaced,
        }
    }
}

/// Pieces that were joined into jobs, and the files that fit none.
struct Sorted<'a> {
    jobs: Vec<Piece<'a>>,
    unplaced: Vec<usize>,
}

impl<'a> Sorted<'a> {
    /// From the pieces that show a job, and the `side` ones that do not.
    fn new(pieces: Vec<Piece<'a>>, side: Vec<Piece<'a>>, names: &[Name<'a>]) -> Self {
        let mut jobs = assemble::jobs(pieces, names);
        let unplaced = side_files::place(side, &mut jobs, names);
        Self { jobs, unplaced }
    }
}

fn judge(corpus: &Corpus, files: &[Held], job: &Piece) -> Report {
    let own = job.files.iter().sorted_unstable().dedup();
    let excerpts = own
        .map(|file| files[*file].open().into_owned())
        .collect_vec();
    triage_rules::diagnose(corpus, &excerpts, Known::default())
        .expect("every job has a last attempt")
}
