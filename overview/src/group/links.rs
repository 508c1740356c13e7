//! Joins the files that certainly belong together: by their names, a scheduler's id or a communicator's.

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use triage_input::Held;
use triage_parser::{Shape, messages, nccl::Event, scheduler::Mention};
use triage_scan::{Excerpt, Line};

use super::{
    names::{self, JobId, Name, NamedId, Run},
    outline::{Outline, hash},
};

/// So many of a file's lines that name a communicator are read, from each end.
const COMM_LINES: usize = 64;

/// Files that are known to be of one job.
#[derive(Clone, Default)]
pub(super) struct Piece<'a> {
    pub files: Vec<usize>,
    /// The id that makes it a job of its own.
    pub job_id: Option<JobId>,
    /// The job that its lines name. Many runs may share one allocation.
    pub allocation: Option<u64>,
    /// From a name such as `NAME-ID_3.out`.
    pub task_or_part: Option<JobId>,
    /// The runs that all its files lie in, the outermost first.
    pub runs: Vec<Run<'a>>,
    pub outline: Outline,
}

impl<'a> Piece<'a> {
    pub(super) fn shows_a_job(&self) -> bool {
        self.job_id.is_some() || self.task_or_part.is_some() || self.outline.shows_a_job
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        // A scheduler's job may hold many runs.
        let takes_runs = match (self.job_id, other.job_id) {
            (Some(_), _) => false,
            (None, Some(_)) => true,
            (None, None) => other.runs.len() > self.runs.len(),
        };
        if takes_runs {
            self.runs.clone_from(&other.runs);
        }
        self.files.extend(&other.files);
        self.job_id = self.job_id.or(other.job_id);
        self.allocation = self.allocation.or(other.allocation);
        self.task_or_part = self.task_or_part.or(other.task_or_part);
        self.outline.absorb(&other.outline);
    }

    /// The path by which it is sorted and compared.
    pub(super) fn path(&self, names: &[Name<'a>]) -> &'a str {
        names[self.files[0]].path
    }
}

/// The ids in one file's lines.
#[derive(Default)]
struct Ids {
    /// The job that its lines name, if they name just one.
    mention: Option<Mention>,
    /// Each `commId` with a rank of it, and a hash of the process that held this rank.
    members: Vec<(u64, u32, u64)>,
    /// The number in the file's name is its writer's pid, or the end of its host's name.
    is_named_for_writer: bool,
    is_dump: bool,
}

impl Ids {
    fn of(excerpt: &Excerpt, name: &Name) -> Self {
        let lines = || excerpt.lines.iter();
        let mut comm_lines = lines().filter(|line| line.text.contains(" commId "));
        let first = comm_lines.by_ref().take(COMM_LINES).collect_vec();
        let members = first
            .into_iter()
            .chain(comm_lines.rev().take(COMM_LINES))
            .flat_map(members);
        let is_writers = |number: u64| {
            let first_of_nccl = lines().find(|line| line.text.contains(" NCCL "));
            first_of_nccl.into_iter().flat_map(|line| messages(&line.text)).any(|message| {
                matches!(message.shape, Shape::Nccl(line) if line.writer.pid.map(u64::from) == Some(number)
                    || line.writer.host.is_some_and(|host| host.ends_with(&number.to_string())))
            })
        };
        let not_of_nccl = lines().filter(|line| !line.text.contains(" NCCL INFO "));
        Self {
            mention: of_one_job(
                not_of_nccl
                    .filter_map(|line| Mention::find(&line.text))
                    .collect(),
            ),
            members: members.sorted_unstable().dedup().collect(),
            is_named_for_writer: matches!(name.id, Some(NamedId::Likely(number)) if is_writers(number)),
            is_dump: excerpt.dump.is_some(),
        }
    }

    /// The id in the file's name, unless its lines show that the number is something else.
    fn named_id(&self, name: &Name) -> Option<JobId> {
        /// Tasks and hosts are numbered below this, and so are the jobs of a new cluster.
        const SMALL: u64 = 10_000;
        let id = match name.id? {
            NamedId::Sure(id) if id.task.is_some() || id.number >= SMALL => return Some(id),
            NamedId::Sure(id) => id,
            NamedId::Likely(number) => JobId { number, task: None },
            NamedId::TaskOrPart(_) => return None,
        };
        let says_another = self
            .mention
            .is_some_and(|mention| mention.job >= SMALL && id.number < SMALL);
        (!self.is_named_for_writer && !says_another).then_some(id)
    }
}

/// The id of the job that all these files are known to be of.
pub(super) fn scheduler_id(excerpts: &[Excerpt], names: &[Name]) -> Option<JobId> {
    let files = excerpts
        .iter()
        .zip(names)
        .map(|(excerpt, name)| (Ids::of(excerpt, name), name))
        .collect_vec();
    let in_lines = || {
        files.iter().find_map(|(ids, _)| {
            Some(JobId {
                number: ids.mention?.job,
                task: None,
            })
        })
    };
    files
        .iter()
        .find_map(|(ids, name)| ids.named_id(name))
        .or_else(in_lines)
}

/// A file that names several jobs is a terminal's transcript, or was appended to by each.
fn of_one_job(mentions: Vec<Mention>) -> Option<Mention> {
    let is_one_job = mentions.iter().map(|mention| mention.job).all_equal();
    // An echoed id does not hide the step that another line names.
    mentions
        .into_iter()
        .filter(|_| is_one_job)
        .max_by_key(|mention| mention.step.is_some())
}

fn members(line: &Line) -> impl Iterator<Item = (u64, u32, u64)> {
    messages(&line.text).filter_map(|message| {
        let Shape::Nccl(line) = message.shape else {
            return None;
        };
        let Event::Comm(comm) = line.event()? else {
            return None;
        };
        Some((
            comm.id().filter(|id| *id != 0)?,
            comm.rank,
            hash((line.writer.host, line.writer.pid)),
        ))
    })
}

/// Disjoint sets of files, each with the job's id if one of them has it.
struct Sets {
    parents: Vec<usize>,
    ids: Vec<Option<JobId>>,
}

impl Sets {
    fn root(&mut self, mut file: usize) -> usize {
        while self.parents[file] != file {
            self.parents[file] = self.parents[self.parents[file]];
            file = self.parents[file];
        }
        file
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        let (first, second) = (one.min(other), one.max(other));
        self.parents[second] = first;
        self.ids[first] = self.ids[first].or(self.ids[second]);
    }

    fn join_unless_ids_differ(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        if self.ids[one]
            .zip(self.ids[other])
            .is_none_or(|(one, other)| one == other)
        {
            self.join(one, other);
        }
    }

    /// Joins the files that have the same key, and returns the first file of each key.
    fn join_equal<K: Eq + std::hash::Hash>(
        &mut self,
        key: impl Fn(usize) -> Option<K>,
    ) -> FxHashMap<K, usize> {
        let mut firsts = FxHashMap::default();
        for file in 0..self.parents.len() {
            if let Some(key) = key(file) {
                self.join_unless_ids_differ(*firsts.entry(key).or_insert(file), file);
            }
        }
        firsts
    }
}

/// The pieces, in the order of their first files, with empty outlines.
pub(super) fn pieces<'a>(files: &[Held], names: &[Name<'a>]) -> Vec<Piece<'a>> {
    let ids: Vec<_> = files
        .par_iter()
        .zip(names)
        .map(|(file, name)| Ids::of(&file.open(), name))
        .collect();
    let named = ids
        .iter()
        .zip(names)
        .map(|(ids, name)| ids.named_id(name))
        .collect_vec();
    let mut sets = Sets {
        parents: (0..files.len()).collect(),
        ids: named.clone(),
    };
    let jobs = sets.join_equal(|file| named[file]);
    let stems: Vec<_> = names
        .par_iter()
        .map(|name| names::series(name.path))
        .collect();
    sets.join_equal(|file| Some(stems[file]));
    let steps = sets.join_equal(|file| {
        ids[file]
            .mention
            .filter(|_| named[file].is_none())
            .map(|it| (it.job, it.step))
    });
    let steps_of_job = steps
        .keys()
        .filter(|(_, step)| step.is_some())
        .counts_by(|(job, _)| *job);
    for file in (0..files.len()).filter(|file| named[*file].is_none()) {
        let job_named = |number| jobs.get(&JobId { number, task: None });
        // An allocation that holds a sweep has a step and a file for each run.
        let in_lines = ids[file].mention.filter(|mention| {
            steps_of_job
                .get(&mention.job)
                .is_none_or(|steps| *steps < 2)
        });
        // A number in the name of a dump is a rank, and in that of NCCL's own log a pid.
        let is_of_process = ids[file].is_dump
            || !ids[file].members.is_empty() && names[file].file.starts_with("nccl");
        let in_path = names[file]
            .long_numbers()
            .filter(|(_, in_folder)| *in_folder || !is_of_process);
        let mut numbers = in_lines
            .map(|mention| mention.job)
            .into_iter()
            .chain(in_path.map(|(number, _)| number));
        if let Some(job) = numbers.find_map(job_named) {
            sets.join_unless_ids_differ(*job, file);
        }
    }
    join_communicators(&mut sets, &ids, names, &named);
    let by_root = (0..files.len()).into_group_map_by(|file| sets.root(*file));
    let piece = |(root, files): (usize, Vec<usize>)| {
        let task_or_part = |file: &usize| match names[*file].id {
            Some(NamedId::TaskOrPart(id)) => Some(id),
            _ => None,
        };
        let mut runs = names[root].runs.clone();
        runs.retain(|run| {
            !run.is_folder || files.iter().all(|file| names[*file].runs.contains(run))
        });
        Piece {
            job_id: sets.ids[root],
            allocation: files.iter().find_map(|file| Some(ids[*file].mention?.job)),
            task_or_part: files.iter().find_map(task_or_part),
            runs,
            outline: Outline::default(),
            files,
        }
    };
    by_root.into_iter().sorted_unstable().map(piece).collect()
}

/// Members of one communicator are one job, whatever their names say. But `NCCL_COMM_ID` gives every job the same id,
/// which shows as a rank with two holders.
fn join_communicators(sets: &mut Sets, ids: &[Ids], names: &[Name], named: &[Option<JobId>]) {
    let members = ids.iter().enumerate().flat_map(|(file, ids)| {
        let place = hash((named[file], names[file].runs.first().map(|run| run.name)));
        ids.members
            .iter()
            .map(move |(comm, rank, process)| (*comm, *rank, *process, place, file))
    });
    let mut members = members.collect_vec();
    members.par_sort_unstable();
    for comm in members.chunk_by(|a, b| a.0 == b.0) {
        let is_reused = comm
            .iter()
            .tuple_windows()
            .any(|(a, b)| a.1 == b.1 && (a.2, a.3) != (b.2, b.3));
        for (one, other) in comm.iter().tuple_windows().filter(|_| !is_reused) {
            sets.join(one.4, other.4);
        }
    }
}
