//! What each host told NCCL's log about itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use triage_corpus::Fact;
use triage_parser::nccl::{Event, Hca, Interface, Transport, Version};

use crate::{
    entry::Entry,
    firsts::{Firsts, MOST},
    identity::Identity,
};

/// One host. Each `usize` is the index of the first entry that says so.
#[derive(Default)]
pub struct Host<'a> {
    /// Its global ranks.
    pub ranks: Vec<u32>,
    /// The processes that NCCL wrote for.
    pub pids: BTreeSet<u32>,
    /// The NCCL versions that it loaded.
    pub versions: Firsts<Version>,
    /// The interface that its bootstrap advertised.
    pub bootstrap: Option<(Interface<'a>, usize)>,
    /// Every interface that it listed, in NCCL's order.
    pub interfaces: Vec<(Interface<'a>, usize)>,
    /// Its active RDMA ports.
    pub hcas: Firsts<Hca<'a>>,
    /// The networks that NCCL chose.
    pub networks: Firsts<&'a str>,
    /// What its channels use.
    pub transports: Firsts<Transport<'a>>,
    /// The variables that were echoed, with their values.
    pub settings: BTreeMap<&'a str, (&'a str, usize)>,
    /// Its lines show that the job has other hosts.
    pub has_remote_peers: bool,
}

impl<'a> Host<'a> {
    fn add_interfaces(&mut self, list: &'a str, entry: usize) {
        for interface in Interface::list(list) {
            if self.interfaces.len() < MOST
                && self.interfaces.iter().all(|(known, _)| *known != interface)
            {
                self.interfaces.reserve_exact(1);
                self.interfaces.push((interface, entry));
            }
        }
    }

    fn read(&mut self, entry: &Entry<'a>, index: usize) {
        if let Some(event) = entry.event() {
            self.pids.extend(entry.who().pid);
            self.record(event, index);
        } else if let Some(version) = Version::quoted_in(entry.text) {
            self.record(Event::Version(version), index);
        } else if let (true, Some(name), Some(value)) = (
            entry.is(Fact::Setting),
            entry.get("name"),
            entry.get("value"),
        ) {
            self.record(Event::Setting { name, value }, index);
        }
    }

    fn record(&mut self, event: Event<'a>, entry: usize) {
        match event {
            Event::Version(version) => self.versions.note(version, entry),
            Event::Setting { name, value } => {
                _ = self.settings.entry(name).or_insert((value, entry))
            }
            Event::Network(name) => self.networks.note(name, entry),
            Event::Layout { nodes } => self.has_remote_peers |= nodes > 1,
            Event::Bootstrap(list)
            | Event::Sockets(list)
            | Event::Hcas {
                side_channel: list, ..
            } => {
                // Before NCCL 2.4.8 there is no bootstrap line, and the first interface serves.
                self.bootstrap = self
                    .bootstrap
                    .or(Interface::list(list).next().map(|first| (first, entry)));
                self.add_interfaces(list, entry);
            }
            Event::Channel(transport) => {
                self.has_remote_peers |= matches!(transport, Transport::Network { .. });
                self.transports.note(transport, entry);
            }
            _ => {}
        }
        if let Event::Hcas { ports, .. } = event {
            for hca in Hca::list(ports) {
                self.hcas.note(hca, entry);
            }
        }
    }

    /// Whether a channel uses this port. `None` if no line shows a channel between hosts.
    pub fn uses(&self, port: &Hca) -> Option<bool> {
        let devices = self
            .transports
            .keys()
            .filter_map(|transport| match transport {
                Transport::Network { name, device, .. } => Some((*name, (*device)?)),
                _ => None,
            });
        devices
            .map(|(name, device)| name != "Socket" && device == port.index)
            .max()
    }

    /// The value of a variable, if it was echoed.
    pub fn setting(&self, name: &str) -> Option<&'a str> {
        self.settings.get(name).map(|(value, _)| *value)
    }

    /// The network that carries its data, from the channels where NCCL does not say.
    pub fn network(&self) -> Option<(&'a str, usize)> {
        let from_channels = self
            .transports
            .iter()
            .find_map(|(transport, entry)| match transport {
                Transport::Network { name, .. } => Some((*name, *entry)),
                _ => None,
            });
        self.networks
            .iter()
            .map(|(name, entry)| (*name, *entry))
            .next()
            .or(from_channels)
    }
}

pub(crate) fn gather<'a>(entries: &[Entry<'a>]) -> BTreeMap<Option<&'a str>, Host<'a>> {
    let mut hosts = BTreeMap::<_, Host>::new();
    let telling = entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| !entry.is(Fact::Kernel) && !entry.is_output());
    for (name, run) in &telling.chunk_by(|(_, entry)| entry.who().host) {
        let host = hosts.entry(name).or_default();
        run.for_each(|(index, entry)| host.read(entry, index));
    }
    hosts
}

pub(crate) fn give_ranks<'a>(
    hosts: &mut BTreeMap<Option<&'a str>, Host<'a>>,
    ranks: &BTreeMap<u32, Identity<'a>>,
) {
    let placed = ranks.iter().filter(|(_, who)| who.host.is_some());
    for (host, run) in &placed.chunk_by(|(_, who)| who.host) {
        hosts
            .entry(host)
            .or_default()
            .ranks
            .extend(run.map(|(rank, _)| *rank));
    }
}

pub(crate) fn owners<'a>(
    hosts: &BTreeMap<Option<&'a str>, Host<'a>>,
) -> FxHashMap<IpAddr, Vec<&'a str>> {
    let mut owners = FxHashMap::<_, Vec<_>>::default();
    for (name, host) in hosts {
        for address in host
            .interfaces
            .iter()
            .filter_map(|(interface, _)| interface.ip())
        {
            let names = owners.entry(address).or_default();
            names.extend(name.filter(|name| names.last() != Some(name)));
        }
    }
    owners
}
