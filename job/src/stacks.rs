//! Ties each stack dump to its process, and keeps the last of each.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_parser::{
    Prefix,
    dump::Dump,
    ras,
    stack::{self, Activity, Frame, Part, Watch, telling_thread},
};
use triage_scan::{Excerpt, StackDump};

use crate::{dumps::DumpFile, entry::Entry, identity::Identity, paths, work::Work};

/// Where one process stood.
#[derive(Clone, Copy, Debug)]
pub struct Stack<'a> {
    /// A worker has at most a host and a pid.
    pub who: Identity<'a>,
    /// What the process is to the job.
    pub part: Part,
    /// The pid of the process that started it.
    pub parent: Option<u32>,
    /// An index into [`crate::Job::files`].
    pub file: usize,
    /// The index of the entry that opens the dump. JSON has none.
    pub heading: Option<usize>,
    /// Of the thread that tells what it does, the innermost first. None where `live` could not read them.
    pub frames: &'a [Frame],
    /// The line of each frame. JSON has none.
    pub lines: &'a [u64],
    /// What those frames show.
    pub activity: Activity<'a>,
    /// Whether that thread was on a CPU, where the tool says.
    pub is_active: Option<bool>,
    /// Whether it was elsewhere in an earlier dump, if there is one.
    pub moved: Option<bool>,
    /// What `live` saw it do.
    pub watch: Option<Watch<'a>>,
}

impl<'a> Stack<'a> {
    /// The index of the frame that says where the program is: the innermost that is not plumbing.
    pub fn own_frame(&self) -> Option<usize> {
        let own = self.frames.iter().position(|frame| !frame.is_plumbing());
        own.or((!self.frames.is_empty()).then_some(0))
    }

    /// That frame.
    pub fn place(&self) -> Option<&'a Frame> {
        self.own_frame().map(|index| &self.frames[index])
    }
}

/// What the logs know of an attempt's processes.
pub(crate) struct Known<'k, 'a> {
    pub files: &'k [&'a Excerpt],
    pub entries: &'k [Entry<'a>],
    /// The files that end in this attempt.
    pub last_of: &'k [usize],
    pub ranks: &'k BTreeMap<u32, Identity<'a>>,
    pub dumps: &'k [DumpFile<'a>],
    pub work: &'k Work,
}

/// The stacks of an attempt, but for those after which its work went on.
pub(crate) fn gather<'a>(known: &Known<'_, 'a>) -> Vec<Stack<'a>> {
    let mut stacks = read(known);
    if stacks.is_empty() {
        return stacks;
    }
    keep_own_labels(&mut stacks);
    find_hosts(&mut stacks, known);
    find_ranks(&mut stacks, known);
    number_by_ras(&mut stacks, known);
    latest(stacks)
}

fn read<'a>(
    Known {
        files,
        entries,
        last_of,
        work,
        ..
    }: &Known<'_, 'a>,
) -> Vec<Stack<'a>> {
    let last_of: FxHashSet<_> = last_of.iter().collect();
    // Thousands of ranks share a few stacks.
    let mut readings = FxHashMap::default();
    let mut stacks = Vec::new();
    for (file, excerpt) in files.iter().enumerate() {
        for dump in &excerpt.stacks.dumps {
            let heading = dump
                .heading
                .and_then(|line| heading_at(entries, file, line, dump));
            let entry = heading.map(|index| &entries[index]);
            let is_current = match entry {
                Some(entry) => work.after(entry.log(), entry.line).next().is_none(),
                None => dump.heading.is_none() && last_of.contains(&file),
            };
            if !is_current {
                continue;
            }
            let traces = dump
                .threads
                .iter()
                .map(|thread| &excerpt.stacks.traces[thread.trace][..]);
            let (part, telling, activity) = *readings
                .entry(traces.collect_vec())
                .or_insert_with_key(|traces| {
                    let (telling, trace) = (telling_thread(traces), |thread| {
                        traces.get(thread).copied().unwrap_or(&[][..])
                    });
                    (Part::of(trace(0)), telling, Activity::of(trace(telling)))
                });
            let thread = dump.threads.get(telling);
            let labels = entry.map(Entry::who).unwrap_or_default();
            stacks.push(Stack {
                who: Identity {
                    pid: dump.pid.or(labels.pid),
                    ..labels
                },
                part,
                parent: dump.parent,
                file,
                heading,
                frames: thread.map_or(&[], |thread| &excerpt.stacks.traces[thread.trace]),
                lines: thread.map_or(&[], |thread| &thread.lines),
                activity,
                is_active: thread.and_then(|thread| thread.active),
                moved: dump.moved,
                watch: entry.and_then(|entry| match opening(entry)? {
                    stack::Line::Watch(watch) => Some(watch),
                    _ => None,
                }),
            });
        }
    }
    stacks
}

fn opening<'a>(entry: &Entry<'a>) -> Option<stack::Line<'a>> {
    stack::Line::heading(Prefix::default().read(entry.text))
}

/// A collector's record can hold several dumps on one line.
fn heading_at(entries: &[Entry], file: usize, line: u64, dump: &StackDump) -> Option<usize> {
    let first = entries.partition_point(|entry| (entry.file(), entry.line) < (file, line));
    let mut on_the_line = (first..entries.len())
        .take_while(|at| (entries[*at].file(), entries[*at].line) == (file, line));
    on_the_line.find(|at| match opening(&entries[*at]) {
        Some(stack::Line::Process(pid)) => Some(pid) == dump.pid,
        other => other.is_some(),
    })
}

/// A label or a file's name gives a rank only to a process that has it to itself. `srun -l` may label a whole host's.
fn keep_own_labels(stacks: &mut [Stack]) {
    let ranks = stacks.iter().filter(|stack| stack.part == Part::Rank);
    let holders = ranks.counts_by(|stack| (stack.file, stack.who.rank));
    for stack in stacks.iter_mut() {
        if stack.part != Part::Rank || holders[&(stack.file, stack.who.rank)] > 1 {
            stack.who = Identity {
                host: stack.who.host,
                pid: stack.who.pid,
                ..Identity::default()
            };
        }
    }
}

fn find_hosts<'a>(
    stacks: &mut [Stack<'a>],
    Known {
        files,
        ranks,
        entries,
        ..
    }: &Known<'_, 'a>,
) {
    let hosts: FxHashSet<_> = entries
        .iter()
        .filter_map(|entry| entry.who().host)
        .dedup()
        .collect();
    let path = |stack: &Stack| files[stack.file].path.as_str();
    let beside_pid = |stack: &Stack| paths::name_beside_pid(path(stack), stack.who.pid?);
    // A name that several processes share, and others do not, is no rank's and no program's.
    let pairs = stacks
        .iter()
        .filter_map(|stack| beside_pid(stack).zip(stack.who.pid))
        .unique()
        .collect_vec();
    let shares = pairs.iter().counts_by(|(name, _)| *name);
    let names_are_hosts = ranks.values().all(|who| who.host.is_none())
        && shares.len() > 1
        && shares.values().all(|processes| *processes > 1)
        && shares.keys().map(|name| paths::family(name)).all_equal()
        && pairs.iter().map(|(_, pid)| pid).all_unique();
    for stack in stacks {
        let mentioned = || paths::mentions(path(stack)).find_map(|word| hosts.get(word).copied());
        let named = || beside_pid(stack).filter(|_| names_are_hosts);
        stack.who.host = stack.who.host.or_else(mentioned).or_else(named);
    }
}

fn find_ranks<'a>(stacks: &mut [Stack<'a>], Known { files, ranks, .. }: &Known<'_, 'a>) {
    let by_pid = ranks
        .values()
        .filter_map(|who| Some((who.pid?, *who)))
        .into_group_map();
    let in_file = stacks
        .iter()
        .filter(|stack| stack.part == Part::Rank)
        .counts_by(|stack| stack.file);
    let claims = stacks
        .iter()
        .counts_by(|stack| (stack.who.host, stack.who.pid));
    for stack in stacks
        .iter_mut()
        .filter(|stack| stack.part == Part::Rank && stack.watch.is_none())
    {
        let Identity {
            host, pid, rank, ..
        } = stack.who;
        let may_be_it = |who: &&Identity| host.zip(who.host).is_none_or(|(own, its)| own == its);
        let with_its_pid = pid
            .and_then(|pid| by_pid.get(&pid))
            .into_iter()
            .flatten()
            .filter(may_be_it);
        let by_its_pid = with_its_pid
            .exactly_one()
            .ok()
            .filter(|_| host.is_some() || claims[&(host, pid)] == 1);
        let by_its_file =
            || paths::log_rank(&files[stack.file].path).filter(|_| in_file[&stack.file] == 1);
        let Some(rank) = by_its_pid
            .and_then(|who| who.rank)
            .or(rank)
            .or_else(by_its_file)
        else {
            continue;
        };
        let known = ranks.get(&rank).copied().unwrap_or(Identity::rank(rank));
        stack.who = Identity {
            host: known.host.or(host),
            pid: pid.or(known.pid),
            ..known
        };
    }
}

/// RAS gives the pids of the ranks of its largest communicator, but only the addresses of their hosts.
fn number_by_ras(
    stacks: &mut [Stack],
    Known {
        entries,
        dumps,
        ranks,
        ..
    }: &Known,
) {
    let (mut listed, mut is_in_world) = (Vec::new(), false);
    for entry in *entries {
        match entry.ras() {
            Some(ras::Line::Communicator { is_largest, .. }) => is_in_world = is_largest,
            // Text lists only some ranks, so it does not show whether another has the same pid.
            Some(ras::Line::Rank { rank, pid, .. }) if is_in_world && paths::is_rare_pid(pid) => {
                listed.push((pid, rank))
            }
            _ => {}
        }
    }
    for dump in *dumps {
        if let Dump::Ras(report) = dump.dump
            && let Some(world) = report.communicators.iter().rev().max_by_key(|it| it.size)
        {
            listed.extend(
                world
                    .ranks
                    .iter()
                    .chain(&world.missing_ranks)
                    .map(|it| (it.pid, it.rank)),
            );
        }
    }
    let listed = listed.into_iter().unique().into_group_map();
    let claims = stacks
        .iter()
        .map(|stack| (stack.who.pid, stack.who.host))
        .unique()
        .counts_by(|(pid, _)| pid);
    for Stack { who, .. } in stacks
        .iter_mut()
        .filter(|stack| stack.part == Part::Rank && stack.who.rank.is_none())
    {
        if let Some(&[rank]) = who.pid.and_then(|pid| listed.get(&pid)).map(Vec::as_slice)
            && claims[&who.pid] == 1
            && ranks.get(&rank).and_then(|known| known.pid).is_none()
        {
            who.rank = Some(rank);
        }
    }
}

/// Of a process that was dumped into several files: what `live` saw, or else the last file's.
fn latest(stacks: Vec<Stack>) -> Vec<Stack> {
    let (mut kept, mut places) = (Vec::<Stack>::new(), FxHashMap::default());
    for stack in stacks {
        // Containers' pids repeat, so without a host they tell processes apart only within a file.
        let is_clear = stack.who.rank.is_some()
            || stack.who.host.is_some()
            || stack.who.pid.is_some_and(paths::is_rare_pid);
        let key = stack.who.key().filter(|_| is_clear);
        let place = key.map_or(kept.len(), |key| *places.entry(key).or_insert(kept.len()));
        match kept.get_mut(place) {
            None => kept.push(stack),
            Some(earlier) if earlier.watch.is_some() && stack.watch.is_none() => {}
            Some(earlier) => {
                let spot = |stack: &Stack| {
                    stack
                        .place()
                        .map(|frame| (frame.name().to_owned(), frame.line))
                };
                *earlier = Stack {
                    moved: Some(spot(earlier) != spot(&stack)),
                    ..stack
                };
            }
        }
    }
    kept
}
