//! A Flight Recorder dump, reduced to where its rank stands in each process group.

use std::{
    borrow::Cow,
    collections::{BTreeMap, VecDeque},
};

use serde::{Deserialize, Serialize};

use super::{
    data::{Fields, Node},
    key::Key,
};
use crate::{
    MAX_RANKS, python,
    timings::{TICKS_PER_SECOND, Timing, Timings},
};

/// How many finished and how many unfinished collectives are kept for each group.
const KEPT: usize = 32;
const MAX_TEXT: usize = 200;
const MAX_GROUPS: usize = 1024;
/// A pickle can repeat one entry or one list of ranks at almost no cost to itself.
const MAX_ENTRIES: usize = 250_000;
pub(super) const MAX_RANK_LISTS: usize = 16 << 20;

/// What is kept of one rank's Flight Recorder dump.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlightRecord {
    /// Empty when the recorder was off.
    pub groups: Vec<Group>,
    /// When the rank issued its last entry, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_issued_at: Option<i64>,
}

/// One process group, as the dumping rank saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// PyTorch's name for it, equal on all its members.
    pub name: String,
    /// Its label, such as `default_pg`.
    pub description: String,
    /// Global ranks as runs of first, step and length, so that a job's dumps do not grow with ranks squared.
    pub members: Vec<(u32, u32, u32)>,
    /// The sequence number of the last collective that the rank issued.
    pub issued: u64,
    /// The last finished ones, then the first unfinished ones.
    pub collectives: VecDeque<Collective>,
    /// An unfinished send or receive, and its peer's rank in this group.
    pub transfer: Option<(String, u32)>,
    /// For each peer, how many collectives it had issued before its last send to it or receive from it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub last_transfers: BTreeMap<u32, u64>,
    /// Whether the rank sent or received at all, as the stages of a pipeline do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_transfers: bool,
    /// Of the latest collectives.
    #[serde(default, skip_serializing_if = "Timings::is_empty")]
    pub timings: Timings,
}

/// One entry of the recorder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collective {
    /// Its number among the collectives of its group.
    pub sequence: u64,
    /// PyTorch's name for it, such as `all_reduce`.
    pub operation: String,
    /// Summed over its input tensors.
    pub elements: u64,
    /// Of its first input, as in `Float`.
    pub dtype: String,
    /// Whether it had completed when the dump was written.
    pub finished: bool,
    /// Whether the GPU was in it then, which only `TORCH_NCCL_ENABLE_TIMING=1` records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_running: bool,
    /// The innermost frames of the user's own code.
    pub stack: Vec<String>,
}

impl Group {
    /// The global ranks, with the runs spelled out.
    pub fn members(&self) -> impl Iterator<Item = u32> {
        self.members
            .iter()
            .flat_map(|&(first, step, length)| (0..length).map(move |n| first + n * step))
    }

    /// Whether the global `rank` is a member.
    pub fn has(&self, rank: u32) -> bool {
        self.members.iter().any(|&(first, step, length)| {
            rank.checked_sub(first)
                .is_some_and(|past| past.is_multiple_of(step) && past / step.max(1) < length)
        })
    }
}

/// A group whose entries are being read.
#[derive(Default)]
struct Reading<'a> {
    group: Group,
    /// Nearly all are dropped again, so they become [`Collective`]s only at the end.
    kept: VecDeque<Kept<'a>>,
}

struct Kept<'a> {
    entry: Node<'a>,
    sequence: u64,
    operation: &'a str,
    elements: u64,
    finished: bool,
}

impl<'a> Reading<'a> {
    fn record(&mut self, entry: Node<'a>, fields: &Fields<'a>) {
        let Self { group, kept } = self;
        let number = |key| fields.number(key);
        let name = short(fields.get(Key::ProfilingName));
        let colon = name.bytes().position(|byte| byte == b':');
        let operation = colon.map_or(name, |colon| &name[colon + 1..]);
        // Gloo never sets the state, and NCCL also retires work that timed out.
        let finished = short(fields.get(Key::State)) == "completed"
            || name.starts_with("gloo") && number(Key::Retired) == Some(1);
        if number(Key::IsP2p) == Some(1)
            || operation.starts_with("send")
            || operation.starts_with("recv")
        {
            let peer = operation
                .rsplit(['>', '-'])
                .next()
                .and_then(|peer| peer.parse().ok());
            group.has_transfers = true;
            group.last_transfers.extend(peer.zip(Some(group.issued)));
            if !finished && group.transfer.is_none() {
                group.transfer = peer.map(|peer| (operation.to_owned(), peer));
            }
            return;
        }
        let sequence = number(Key::CollectiveSeqId)
            .or_else(|| number(Key::SeqId))
            .unwrap_or(0)
            .max(0) as u64;
        let same_batch = kept.back().is_some_and(|last| last.sequence == sequence);
        let elements = elements(fields);
        if sequence > group.issued
            && let Some(timing) = timing(fields, sequence, operation, elements)
        {
            group.timings.push(timing);
        }
        group.issued = group.issued.max(sequence);
        if same_batch || kept.len() == 2 * KEPT {
            return;
        }
        if finished && kept.len() >= KEPT && kept[0].finished {
            kept.pop_front();
        }
        kept.push_back(Kept {
            entry,
            sequence,
            operation,
            elements,
            finished,
        });
    }

    fn finish(self, name: String) -> Group {
        let collectives = self.kept.iter().map(Kept::collective).collect();
        Group {
            name,
            collectives,
            ..self.group
        }
    }
}

impl Kept<'_> {
    fn collective(&self) -> Collective {
        let dtypes = self.entry.get(Key::InputDtypes);
        Collective {
            sequence: self.sequence,
            operation: self.operation.to_owned(),
            elements: self.elements,
            dtype: short(dtypes.and_then(|dtypes| dtypes.items().next())).to_owned(),
            finished: self.finished,
            is_running: !self.finished && short(self.entry.get(Key::State)) == "started",
            stack: if self.finished {
                Vec::new()
            } else {
                stack(self.entry)
            },
        }
    }
}

impl FlightRecord {
    /// `None` for data of another kind.
    pub(super) fn read(dump: Node) -> Result<Option<Self>, String> {
        // PyTorch 2.2 wrote the bare list.
        let entries = dump.get(Key::Entries).unwrap_or(dump);
        if dump.get(Key::PgConfig).is_none()
            && !entries
                .items()
                .take(1)
                .any(|entry| entry.get(Key::ProfilingName).is_some())
        {
            return Ok(None);
        }
        if entries.items().len() > MAX_ENTRIES {
            return Err(format!("a dump may hold at most {MAX_ENTRIES} entries"));
        }
        let mut listed = 0;
        let mut groups = BTreeMap::<Cow<str>, Reading>::new();
        for (name, config) in dump
            .get(Key::PgConfig)
            .into_iter()
            .flat_map(Node::entries)
            .take(MAX_GROUPS)
        {
            // Gloo writes one nameless entry, with ranks that are not global.
            if let Some(name) = name.filter(|name| !name.is_empty() && name.len() <= MAX_TEXT) {
                let group = &mut groups.entry(name.into()).or_default().group;
                group.description = short(config.get(Key::Desc)).to_owned();
                let ranks = config
                    .get(Key::Ranks)
                    .and_then(Node::text)
                    .unwrap_or_default();
                listed += ranks.len();
                if listed > MAX_RANK_LISTS {
                    return Err(format!(
                        "a dump may list at most {} MiB of ranks",
                        MAX_RANK_LISTS >> 20
                    ));
                }
                group.members = runs(ranks);
            }
        }
        for entry in entries.items() {
            let fields = entry.fields();
            let mut names = fields
                .get(Key::ProcessGroup)
                .into_iter()
                .flat_map(Node::items);
            let name = match short(names.next()) {
                "" => Cow::Owned(fields.number(Key::PgId).unwrap_or(0).to_string()),
                name => name.into(),
            };
            if groups.len() < MAX_GROUPS || groups.contains_key(&name) {
                let reading = groups.entry(name).or_default();
                if reading.group.description.is_empty() {
                    reading.group.description = short(names.next()).to_owned();
                }
                reading.record(entry, &fields);
            }
        }
        let created = entries
            .items()
            .last()
            .and_then(|entry| entry.get(Key::TimeCreatedNs)?.number());
        Ok(Some(Self {
            last_issued_at: created.map(|nanoseconds| nanoseconds / 1_000_000_000),
            groups: groups
                .into_iter()
                .map(|(name, reading)| reading.finish(name.into_owned()))
                .collect(),
        }))
    }
}

fn short(value: Option<Node<'_>>) -> &str {
    value
        .and_then(Node::text)
        .filter(|text| text.len() <= MAX_TEXT)
        .unwrap_or_default()
}

fn elements(entry: &Fields) -> u64 {
    let shapes = entry.get(Key::InputSizes).into_iter().flat_map(Node::items);
    let size = |shape: Node| {
        let lengths = shape.items().take(16).filter_map(Node::number);
        lengths.fold(1, i64::wrapping_mul)
    };
    shapes.take(64).map(size).fold(0, i64::wrapping_add) as u64
}

fn timing(entry: &Fields, position: u64, operation: &str, elements: u64) -> Option<Timing> {
    let ticks = |key| {
        let nanoseconds = entry.number(key).filter(|time| *time > 0)?;
        Some(nanoseconds / (1_000_000_000 / TICKS_PER_SECOND))
    };
    let at = ticks(Key::TimeCreatedNs)?;
    let done_after =
        ticks(Key::TimeDiscoveredCompletedNs).and_then(|done| u32::try_from(done - at).ok());
    let milliseconds = entry.get(Key::DurationMs).and_then(Node::real);
    let ran = milliseconds.map(|ran| (ran * TICKS_PER_SECOND as f64 / 1e3) as u32);
    Some(Timing {
        position,
        kind: Timing::kind(operation.bytes().map(u64::from).sum(), elements),
        at,
        done_after: done_after.map_or(0, |ticks| ticks.max(1)),
        ran: ran.map_or(0, |ticks| ticks.max(1)),
    })
}

fn stack(entry: Node) -> Vec<String> {
    let frames = entry
        .get(Key::Frames)
        .into_iter()
        .flat_map(Node::items)
        .take(100);
    let own = frames.filter(|frame| python::Line::is_own_code(short(frame.get(Key::Filename))));
    own.take(3)
        .map(|frame| {
            let line = frame.get(Key::Line).and_then(Node::number).unwrap_or(0);
            format!(
                "{} ({}:{line})",
                short(frame.get(Key::Name)),
                short(frame.get(Key::Filename))
            )
        })
        .collect()
}

fn runs(list: &str) -> Vec<(u32, u32, u32)> {
    let mut runs: Vec<(u32, u32, u32)> = Vec::new();
    let numbers = list.as_bytes().split(|byte| !byte.is_ascii_digit());
    let ranks = numbers
        .filter(|digits| !digits.is_empty())
        .filter_map(|digits| {
            digits.iter().try_fold(0, |rank, digit| {
                Some(rank * 10 + u32::from(digit - b'0')).filter(|rank| *rank <= MAX_RANKS)
            })
        });
    for rank in ranks.take(MAX_RANKS as usize) {
        match runs.last_mut() {
            Some((first, step, length @ 1)) if rank > *first => {
                (*step, *length) = (rank - *first, 2)
            }
            Some((first, step, length)) if *length > 1 && rank == *first + *step * *length => {
                *length += 1
            }
            _ => runs.push((rank, 1, 1)),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_record_keeps_the_place_where_it_stopped() {
        let entry = |n: u64| {
            serde_json::json!({
                "process_group": ["4", "dp"], "collective_seq_id": n, "profiling_name": "nccl:all_reduce",
                "input_sizes": [[2, 8]], "input_dtypes": ["Float"], "state": if n <= 500 { "completed" } else { "scheduled" },
            })
        };
        let dump = serde_json::json!({
            "pg_config": {"4": {"desc": "dp", "ranks": "[0, 2, 4, 5]"}},
            "entries": (1..=900).map(entry).collect::<Vec<_>>(),
        });
        let dump = dump.to_string();
        let data = crate::dump::json::load(dump.as_bytes()).unwrap().unwrap();
        let group = &FlightRecord::read(data.root()).unwrap().unwrap().groups[0];
        assert_eq!(group.members().collect::<Vec<_>>(), [0, 2, 4, 5]);
        assert_eq!(group.issued, 900);
        let stuck = group
            .collectives
            .iter()
            .find(|collective| !collective.finished)
            .unwrap();
        assert_eq!((stuck.sequence, stuck.elements), (501, 16));
    }
}
