//! The table of one run of nccl-tests or rccl-tests, and what is wrong with it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use triage_parser::{Prefix, benchmark::Line};

use crate::statistics::median;

/// A table collapses if its largest size gets less than this share of what a smaller one got.
const COLLAPSE: f64 = 0.5;
/// Below this size, a change of protocol can halve the bandwidth of a sound link.
const LARGE: u64 = 32 << 20;
/// Two decimals say nothing of less than this many GB/s.
const MEASURABLE: f64 = 0.1;
/// A run is far under its baseline below this share of it.
pub const FAR_UNDER: f64 = 0.75;

/// The bus bandwidth at one size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    /// The size.
    pub bytes: u64,
    /// In GB/s.
    pub bandwidth: f64,
    /// The index of its line.
    pub line: usize,
}

/// One run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table<'a> {
    /// The program, where it says.
    pub name: Option<&'a str>,
    /// How many ranks it lists.
    pub ranks: u32,
    /// Their hosts.
    pub hosts: BTreeSet<&'a str>,
    /// Their GPUs' models.
    pub gpus: BTreeSet<&'a str>,
    /// The index of its last line.
    pub last_line: usize,
    /// The best of each size, since a run may go through several types and reductions.
    rows: BTreeMap<u64, Row>,
    /// The smallest and the largest size that it set out to measure.
    planned: Option<(u64, u64)>,
    has_summary: bool,
}

/// The tables in the messages of one file, in the order in which they start.
pub fn read<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<Table<'a>> {
    let mut tables = Vec::<Table>::new();
    // Runs that share a file at one time are told apart by their launcher's labels.
    let mut open = FxHashMap::<_, Vec<usize>>::default();
    for (index, text) in lines.into_iter().enumerate() {
        let mut prefix = Prefix::default();
        let Some(line) = Line::parse(prefix.read(text).trim_end()) else {
            continue;
        };
        let open = open
            .entry((prefix.task, prefix.host, prefix.source))
            .or_default();
        let number = match open.last() {
            Some(number) if tables[*number].continues_with(line) => *number,
            None if matches!(line, Line::Summary(_)) => continue,
            _ => {
                open.push(tables.len());
                tables.push(Table::default());
                tables.len() - 1
            }
        };
        tables[number].add(line, index);
        // A summary too many is that of a run which wrote between the lines of this one.
        if tables[number].has_summary {
            open.pop();
        }
    }
    tables
}

impl<'a> Table<'a> {
    fn continues_with(&self, line: Line) -> bool {
        match line {
            Line::Starting(_) => false,
            Line::Parameters { .. } => self.planned.is_none() && self.rows.is_empty(),
            Line::Device { .. } => self.rows.is_empty(),
            Line::Row { .. } | Line::Summary(_) => true,
        }
    }

    fn add(&mut self, line: Line<'a>, index: usize) {
        self.last_line = index;
        match line {
            Line::Starting(name) => self.name = Some(name),
            Line::Parameters {
                min_bytes,
                max_bytes,
            } => self.planned = Some((min_bytes, max_bytes)),
            Line::Device { rank, host, model } => {
                self.ranks = self.ranks.max(rank + 1);
                self.hosts.insert(host);
                self.gpus
                    .extend(Some(model).filter(|model| !model.is_empty()));
            }
            Line::Row {
                bytes,
                bus_bandwidth: bandwidth,
            } => {
                let row = Row {
                    bytes,
                    bandwidth,
                    line: index,
                };
                let best = self.rows.entry(bytes).or_insert(row);
                if bandwidth > best.bandwidth {
                    *best = row;
                }
            }
            Line::Summary(average) => {
                self.has_summary = true;
                // NCCL's own lines can tear the only row apart.
                if let Some((bytes, _)) = self
                    .planned
                    .filter(|(min, max)| min == max && self.rows.is_empty())
                {
                    self.rows.insert(
                        bytes,
                        Row {
                            bytes,
                            bandwidth: average,
                            line: index,
                        },
                    );
                }
            }
        }
    }

    /// By size.
    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Row> {
        self.rows.values().copied()
    }

    /// The row with the highest bandwidth.
    pub fn peak(&self) -> Option<Row> {
        self.rows()
            .max_by(|one, other| one.bandwidth.total_cmp(&other.bandwidth))
    }

    /// Whether it began, and then printed neither its largest size nor its summary. A paste may lack either end.
    pub fn stops_early(&self) -> bool {
        let largest = self.rows().next_back().map_or(0, |row| row.bytes);
        let is_short = |(_, max): (u64, u64)| largest <= max / 2;
        !self.has_summary
            && self
                .planned
                .map_or(self.name.is_some() && largest == 0, is_short)
    }

    /// The peak and the last row, if bandwidth falls away as sizes grow.
    pub fn collapse(&self) -> Option<(Row, Row)> {
        let (peak, last) = (self.peak()?, self.rows().next_back()?);
        let collapses = last.bytes >= LARGE
            && peak.bandwidth >= MEASURABLE
            && last.bandwidth < COLLAPSE * peak.bandwidth;
        collapses.then_some((peak, last))
    }

    /// Whether the two measure the same thing. Old releases do not print their names.
    pub fn is_like(&self, other: &Table) -> bool {
        let same_name = self
            .name
            .zip(other.name)
            .is_none_or(|(one, other)| one == other);
        same_name && (self.ranks, self.hosts.len()) == (other.ranks, other.hosts.len())
    }
}

/// The median bandwidth of repeated runs, by size.
pub fn typical<'t>(tables: impl IntoIterator<Item = &'t Table<'t>>) -> BTreeMap<u64, f64> {
    let rows = tables
        .into_iter()
        .flat_map(Table::rows)
        .map(|row| (row.bytes, row.bandwidth));
    let by_size = rows.into_group_map().into_iter();
    by_size
        .filter_map(|(bytes, all)| Some((bytes, median(all)?)))
        .collect()
}

/// The highest bandwidths of `now` and of `before`, over the sizes that both measured.
pub fn common_peaks(now: &BTreeMap<u64, f64>, before: &BTreeMap<u64, f64>) -> Option<(f64, f64)> {
    let both = now
        .iter()
        .filter_map(|(bytes, now)| Some((*now, *before.get(bytes)?)));
    both.reduce(|best, next| (best.0.max(next.0), best.1.max(next.1)))
        .filter(|(_, before)| *before >= MEASURABLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "# nThread 1 nGpus 1 minBytes 33554432 maxBytes 134217728 step: 2(factor)";
    const SUMMARY: &str = "# Avg bus bandwidth    : 9.5";

    fn rows(bandwidths: &[f64]) -> String {
        let row = |(step, bus)| {
            format!(
                "{} 8 float sum -1 20.5 {bus:.2} {bus:.2} 0\n",
                LARGE << step
            )
        };
        bandwidths.iter().enumerate().map(row).collect()
    }

    #[test]
    fn a_fall_to_under_half_is_a_collapse() {
        let collapse = |bandwidths| {
            let (peak, last) = read(rows(bandwidths).lines())[0].collapse()?;
            Some((peak.bandwidth, last.bandwidth))
        };
        assert_eq!(collapse(&[15.0, 18.0, 4.0]), Some((18.0, 4.0)));
        assert_eq!(collapse(&[15.0, 18.0, 12.0]), None);
        assert_eq!(collapse(&[15.0, 4.0, 18.0]), None);
    }

    #[test]
    fn only_a_run_that_lacks_sizes_and_summary_stops_early() {
        let (part, whole) = (rows(&[1.0, 2.0]), rows(&[1.0, 2.0, 3.0]));
        let stops = |text: String| {
            read(text.lines())
                .iter()
                .map(Table::stops_early)
                .collect_vec()
        };
        assert_eq!(
            stops(format!("{HEAD}\n{part}{HEAD}\n{part}{SUMMARY}")),
            [true, false]
        );
        assert_eq!(stops(format!("{HEAD}\n{whole}")), [false]);
        assert_eq!(stops(part), [false]);
        assert_eq!(
            stops(format!("{HEAD}\n{HEAD}\n{whole}{SUMMARY}\n{SUMMARY}")),
            [false, false]
        );
    }

    #[test]
    fn the_average_stands_in_for_the_only_row() {
        let lines = [
            "# nThread 1 nGpus 1 minBytes 1024 maxBytes 1024 step: 2(factor)",
            SUMMARY,
        ];
        assert_eq!(read(lines)[0].peak().map(|row| row.bandwidth), Some(9.5));
        assert_eq!(read([HEAD, SUMMARY])[0].peak(), None);
    }
}
