//! The hosts that lines name themselves, or that the same pid or rank has elsewhere.

use std::{collections::BTreeMap, net::IpAddr};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use triage_parser::nccl::{Event, Interface};

use super::{agreed::Agreed, table::Writers};
use crate::{
    entry::{Entry, Writer},
    paths,
};

/// A name that so few lines have may be torn, or have other output stuck to it.
const LINES_OF_A_SPLICE: u32 = 2;
/// More hosts than this with one pid are containers.
const MAX_SPLICES: usize = 64;

/// `layer1: ...` looks like pdsh's label. A real one, or its siblings, also stand before lines of the job's own.
pub(super) fn drop_false_labels(writers: &mut Writers, entries: &[Entry]) {
    let telling = entries
        .iter()
        .filter(|entry| entry.shows_a_job() || entry.who().rank.is_some());
    let families: FxHashSet<_> = telling
        .filter_map(|entry| entry.who().host)
        .dedup()
        .map(paths::family)
        .collect();
    let has_bare_lines: FxHashSet<_> = writers
        .rows
        .iter()
        .filter(|it| it.stream.host.is_none())
        .map(|it| it.stream.file)
        .collect();
    for writer in writers
        .rows
        .iter_mut()
        .filter(|it| has_bare_lines.contains(&it.stream.file))
    {
        if writer
            .who
            .host
            .is_some_and(|host| !families.contains(paths::family(host)))
        {
            (writer.who.host, writer.stream.host) = (None, None);
        }
    }
}

/// torchrun names a host as `/etc/hosts` does, where `localhost` may come first. NCCL shows if that is its real name.
pub(super) fn drop_localhost(writers: &mut [Writer]) {
    let is_local = |it: &Writer| it.who.host == Some("localhost");
    if !writers.iter().any(|it| it.is_nccl && is_local(it)) {
        for writer in writers.iter_mut().filter(|it| is_local(it)) {
            (writer.who.host, writer.is_on_localhost) = (None, true);
        }
    }
}

/// pdsh and Ray label a host by an address, where NCCL and torchrun print its name.
pub(super) fn name_addresses<'a>(writers: &mut Writers<'a>, entries: &[Entry<'a>]) {
    let own = writers
        .rows
        .iter()
        .filter(|writer| writer.who.pid.is_some() && !writer.names_its_host);
    let labelled = own
        .filter_map(|writer| writer.stream.host.zip(writer.who.host))
        .filter(|(label, host)| label != host);
    let advertised = entries.iter().filter_map(|entry| match entry.event()? {
        Event::Bootstrap(list) => Some((Interface::list(list).next()?.address, entry.who().host?)),
        _ => None,
    });
    let names: Agreed<_, _> = labelled
        .chain(advertised)
        .filter(|(_, host)| host.parse::<IpAddr>().is_err())
        .collect();
    for writer in &mut writers.rows {
        writer.who.host = writer.who.host.map(|host| names.get(host).unwrap_or(host));
    }
}

/// Output that ends without a newline sticks to the front of the next line's host, and a cut line loses that front.
pub(super) fn mend_glued_names(writers: &mut Writers) {
    let may_be_a_splice = |(it, count): (&Writer, &u32)| it.is_nccl && *count <= LINES_OF_A_SPLICE;
    if !writers
        .rows
        .iter()
        .zip(&writers.counts)
        .any(may_be_a_splice)
    {
        return;
    }
    let (mut of_pid, mut lines) = (
        FxHashMap::<_, BTreeMap<&str, u32>>::default(),
        FxHashMap::<&str, u32>::default(),
    );
    for (writer, count) in writers.rows.iter().zip(&writers.counts) {
        let Some(host) = writer.who.host else {
            continue;
        };
        *lines.entry(host).or_default() += count;
        if let Some(pid) = writer.who.pid {
            *of_pid
                .entry((writer.stream.file, pid))
                .or_default()
                .entry(host)
                .or_default() += count;
        }
    }
    let whole: FxHashSet<&str> = writers
        .rows
        .iter()
        .filter(|it| !it.is_glued)
        .filter_map(|it| it.who.host)
        .collect();
    let stems: FxHashSet<&str> = whole
        .iter()
        .map(|host| stem(host))
        .filter(|stem| stem.len() > 1)
        .collect();
    for writer in writers.rows.iter_mut().filter(|writer| writer.is_nccl) {
        let (Some(host), Some(pid)) = (writer.who.host, writer.who.pid) else {
            continue;
        };
        let names = &of_pid[&(writer.stream.file, pid)];
        let own = names[host];
        if own > LINES_OF_A_SPLICE || names.len() > MAX_SPLICES {
            continue;
        }
        let is_original = |(other, count): &(&&str, &u32)| {
            host.ends_with(**other) && **count >= own || other.ends_with(host) && **count > own
        };
        let original = names
            .iter()
            .filter(is_original)
            .max_by_key(|(other, count)| (**count, usize::MAX - other.len()));
        let host = original.map_or(host, |(other, _)| *other);
        let mut endings = host.char_indices().map(|(at, _)| &host[at..]);
        let is_doubtful =
            !whole.is_empty() && !whole.contains(host) && lines[host] <= LINES_OF_A_SPLICE;
        writer.who.host = match is_doubtful {
            true => endings
                .clone()
                .find(|it| whole.contains(it))
                .or_else(|| endings.find(|it| stems.contains(stem(it)))),
            false => Some(host),
        };
    }
}

/// What the names of a cluster's hosts share: `gpu-` of `gpu-17` and `node-` of `node-a`.
fn stem(host: &str) -> &str {
    let unnumbered = host.trim_end_matches(|c: char| c.is_ascii_digit());
    if unnumbered.len() < host.len() {
        unnumbered
    } else {
        host.rfind('-').map_or("", |dash| &host[..=dash])
    }
}

/// A launcher names a process by its pid alone.
/// So does the kernel, whose log's name is asked first: it also holds the pids of other jobs.
pub(super) fn place_pids(writers: &mut [Writer], of_kernel: bool) {
    let is_unplaced = |it: &Writer| it.who.host.is_none() && it.is_kernel == of_kernel;
    let unplaced = writers.iter().filter(|it| is_unplaced(it));
    let wanted: FxHashSet<_> = unplaced.filter_map(|it| it.who.pid).collect();
    let placed = || {
        writers
            .iter()
            .filter_map(|writer| Some((writer.stream, writer.who.pid?, writer.who.host?)))
            .filter(|(_, pid, _)| wanted.contains(pid))
    };
    let in_stream: Agreed<_, _> = placed()
        .map(|(stream, pid, host)| ((stream, pid), host))
        .collect();
    let in_job: Agreed<_, _> = placed().map(|(_, pid, host)| (pid, host)).collect();
    for writer in writers.iter_mut().filter(|it| is_unplaced(it)) {
        writer.who.host = writer
            .who
            .pid
            .and_then(|pid| in_stream.get((writer.stream, pid)).or(in_job.get(pid)));
    }
}

pub(super) fn place_ranks(writers: &mut [Writer]) {
    let unplaced = writers.iter().filter(|it| it.who.host.is_none());
    let wanted: FxHashSet<_> = unplaced.filter_map(|it| it.who.rank).collect();
    let hosts: Agreed<_, _> = writers
        .iter()
        .filter_map(|writer| writer.who.rank.zip(writer.who.host))
        .filter(|(rank, _)| wanted.contains(rank))
        .collect();
    for writer in writers
        .iter_mut()
        .filter(|writer| writer.who.host.is_none())
    {
        writer.who.host = writer.who.rank.and_then(|rank| hosts.get(rank));
    }
}
