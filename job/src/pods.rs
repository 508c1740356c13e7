//! Finds the job's own pods in what kubectl printed, with their nodes and their troubles.

mod listing;

use std::{cmp::Ordering, sync::Arc};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_corpus::{Corpus, Fact, Hit, Raised, Role};
use triage_parser::kubernetes::{Trouble, UNNAMED};
use triage_scan::Excerpt;

use self::listing::{Pod, Report};
use crate::{
    entry::{Content, Entry, Stream, Writer, by_file},
    identity::{Identity, short_name},
    paths,
};

/// The node of each of the job's pods, by the name that the logs have for its host.
pub(crate) type Nodes<'a> = FxHashMap<&'a str, Option<&'a str>>;

/// What the job's own logs show.
struct Logs<'a> {
    hosts: FxHashSet<&'a str>,
    /// The pods that label lines, each with a host that those lines name.
    sources: FxHashMap<&'a str, Option<&'a str>>,
    file_names: FxHashSet<&'a str>,
    show_an_error: bool,
    show_work: bool,
}

/// Adds the troubles of the job's pods to the entries of their files, and files a node's kernel lines under its pod.
pub(crate) fn join<'a>(
    corpus: &'a Corpus,
    files: &[&'a Excerpt],
    entries: &mut Vec<Entry<'a>>,
) -> Nodes<'a> {
    let of_files = by_file(entries, files.len());
    let pods = listing::read(files, &of_files);
    if pods.is_empty() {
        return Nodes::default();
    }
    let logs = Logs::new(files, &of_files);
    let (mut nodes, mut first_on_node) = (Nodes::default(), FxHashMap::default());
    let own = own_pods(&pods, &logs);
    let replaced: FxHashSet<_> = own
        .iter()
        .filter(|(_, host)| host.is_some())
        .map(|(pod, _)| pod.seat())
        .collect();
    for (pod, logged_as) in own {
        if logged_as.is_none() && replaced.contains(&pod.seat()) {
            continue;
        }
        // A pod that ran goes by its host name, whether or not its log is here.
        let ran_as = pod.hostname.filter(|_| pod.node().is_some());
        let host = logged_as.or(ran_as).unwrap_or(pod.name);
        nodes.insert(host, pod.node());
        if let Some(node) = pod.node() {
            first_on_node.entry(short_name(node)).or_insert(host);
        }
        if let Some(report) = trouble(pod, logged_as.is_some(), &logs) {
            entries.push(entry(corpus, report, pod, host));
        }
    }
    entries.sort_by_key(|entry| (entry.file(), entry.line));
    for (file, entries) in files.iter().zip(by_file(entries, files.len())) {
        place_kernel_lines(&file.path, entries, &first_on_node);
    }
    nodes
}

impl<'a> Logs<'a> {
    fn new(files: &[&'a Excerpt], entries: &[&mut [Entry<'a>]]) -> Self {
        let is_a_log = |entries: &[Entry]| {
            entries.iter().any(|entry| !entry.is_output())
                && !entries.iter().any(|entry| entry.writer.is_kernel)
        };
        let logs = || {
            files
                .iter()
                .zip(entries)
                .filter(|(_, entries)| is_a_log(entries))
        };
        let all = || {
            entries
                .iter()
                .flat_map(|own| own.iter())
                .filter(|entry| !entry.writer.is_kernel)
        };
        let mut sources = FxHashMap::default();
        for entry in all() {
            if let Some(source) = entry.stream().source {
                let host: &mut Option<_> = sources.entry(source).or_default();
                *host = host.or(entry.who().host);
            }
        }
        let is_error = |role| matches!(role, Role::Cause | Role::Symptom | Role::Fallout);
        Self {
            hosts: all().filter_map(|entry| entry.who().host).dedup().collect(),
            sources,
            file_names: logs()
                .flat_map(|(file, _)| paths::mentions(&file.path))
                .collect(),
            show_an_error: all().any(|entry| entry.role().is_some_and(is_error)),
            show_work: all()
                .any(|entry| matches!(entry.fact(), Some(Fact::Progress | Fact::Finished))),
        }
    }

    /// Its host, if the logs speak of this very pod.
    fn name_for(&self, pod: &Pod<'a>) -> Option<&'a str> {
        let as_host = |name: Option<&'a str>| {
            name.map(short_name)
                .filter(|name| self.hosts.contains(name))
        };
        let is_named = self.sources.contains_key(pod.name) || self.file_names.contains(pod.name);
        // A Job's pods keep their host names when they are made again.
        let by_host_name = || as_host(pod.hostname.or(Some(pod.seat())));
        if is_named {
            let under_its_label = self.sources.get(pod.name).copied().flatten();
            let known = as_host(Some(pod.name))
                .or_else(by_host_name)
                .or(under_its_label);
            known.or(as_host(pod.node())).or(Some(pod.name))
        } else {
            as_host(Some(pod.name)).or_else(by_host_name)
        }
    }

    /// Its host, if the logs speak of its node or address. With `hostNetwork`, other pods have the same.
    fn likely_name_for(&self, pod: &Pod<'a>) -> Option<&'a str> {
        let names = [pod.node().map(short_name), pod.address];
        names
            .into_iter()
            .flatten()
            .find(|name| self.hosts.contains(name))
    }

    fn are_absent(&self) -> bool {
        self.file_names.is_empty()
    }
}

/// The pods that the logs speak of, each with its host, and their siblings.
fn own_pods<'p, 'a>(pods: &'p [Pod<'a>], logs: &Logs<'a>) -> Vec<(&'p Pod<'a>, Option<&'a str>)> {
    let mut hosts = pods.iter().map(|pod| logs.name_for(pod)).collect_vec();
    // Of pods that had one host name in turn, the logs are of the one that they name, or else that fared as they show.
    let is_named =
        |pod: &Pod| logs.sources.contains_key(pod.name) || logs.file_names.contains(pod.name);
    let fit = |pod: &Pod| (is_named(pod), pod.reports.is_empty() != logs.show_an_error);
    let holders = hosts
        .iter()
        .copied()
        .zip(pods.iter().map(fit))
        .into_grouping_map();
    let best_fits = holders.fold(((false, false), 0), |(best, count), _, fit| {
        match fit.cmp(&best) {
            Ordering::Greater => (fit, 1),
            Ordering::Equal => (best, count + 1),
            Ordering::Less => (best, count),
        }
    });
    for (pod, host) in pods.iter().zip(&mut hosts) {
        *host = host.filter(|_| is_named(pod) || best_fits[host] == (fit(pod), 1));
    }
    let mut families: FxHashSet<_> = pods
        .iter()
        .filter(|pod| logs.name_for(pod).is_some())
        .map(Pod::family)
        .collect();
    if families.is_empty() {
        let likely = pods
            .iter()
            .filter_map(|pod| Some((pod.family(), logs.likely_name_for(pod)?)));
        let votes = likely.unique().counts_by(|(family, _)| family);
        if let [(family, _)] = votes.into_iter().max_set_by_key(|(_, votes)| *votes)[..] {
            families.insert(family);
            hosts = pods.iter().map(|pod| logs.likely_name_for(pod)).collect();
        } else if logs.are_absent()
            || logs.hosts.is_empty() && pods.iter().map(Pod::family).all_equal()
        {
            families.extend(pods.iter().map(Pod::family));
        }
    }
    pods.iter()
        .zip(hosts)
        .filter(|(pod, _)| families.contains(pod.family()) || pod.name == UNNAMED)
        .collect()
}

/// The most telling report that can be about the run in the logs.
fn trouble<'p, 'a>(pod: &'p Pod<'a>, has_log: bool, logs: &Logs) -> Option<&'p Report<'a>> {
    let holds = |report: &&Report| match report.trouble {
        Trouble::Unschedulable => !has_log && pod.nodes.is_empty(),
        Trouble::NeverStarted => !has_log && !logs.show_work,
        // A pod that was scheduled again may be the one whose log this is.
        _ => !report.was_superseded || logs.show_an_error || logs.are_absent(),
    };
    let reports = pod.reports.iter().filter(holds);
    reports.min_by_key(|report| (report.trouble, report.message.is_empty()))
}

fn entry<'a>(corpus: &'a Corpus, report: &Report<'a>, pod: &Pod<'a>, host: &'a str) -> Entry<'a> {
    let rule = match report.trouble {
        Trouble::OutOfMemory => Raised::PodOutOfMemory,
        Trouble::EvictedForDisk => Raised::PodEvictedForDisk,
        Trouble::EvictedForMemory => Raised::PodEvictedForMemory,
        Trouble::Preempted => Raised::PodPreempted,
        Trouble::NodeLost => Raised::PodLostItsNode,
        Trouble::Deadline => Raised::PodPastDeadline,
        Trouble::Evicted => Raised::PodEvicted,
        Trouble::Unschedulable => Raised::PodPending,
        Trouble::NeverStarted => Raised::PodNeverStarted,
        Trouble::Failed => Raised::PodFailed,
    };
    let captures = [
        ("pod", pod.name),
        ("status", report.reason),
        ("message", report.message),
    ];
    Entry {
        writer: Arc::new(Writer {
            stream: Stream {
                file: report.file,
                ..Stream::default()
            },
            who: Identity {
                host: Some(host).filter(|host| *host != UNNAMED),
                ..Identity::default()
            },
            names_its_host: true,
            is_from_a_pod: true,
            ..Writer::default()
        }),
        line: report.line,
        text: report.text,
        clock: None,
        stamp: None,
        content: Content::Other,
        hit: Some(Arc::new(Hit {
            rule: corpus.raised(rule),
            captures: captures
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        })),
        fate: None,
        is_mild: false,
        is_folded: false,
        is_quoted: false,
    }
}

/// A node's kernel knows nothing of pods, and its log may name the node only in its file's name.
fn place_kernel_lines<'a>(
    path: &'a str,
    entries: &mut [Entry<'a>],
    pods: &FxHashMap<&str, &'a str>,
) {
    let by_file = paths::mentions(path).find(|word| pods.contains_key(word));
    for entry in entries.iter_mut().filter(|entry| entry.writer.is_kernel) {
        if let Some(pod) = entry.who().host.or(by_file).and_then(|node| pods.get(node)) {
            Arc::make_mut(&mut entry.writer).who.host = Some(pod);
        }
    }
}
