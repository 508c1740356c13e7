//! Why a TCP connection failed: the address that was advertised, or the way to it.

use itertools::Itertools;
use triage_corpus::{Confidence, Fact, Raised};
use triage_job::{Entry, Identity};
use triage_parser::{
    nccl::{Event, Interface, ip_address},
    remarks,
};
use triage_report::Step;

use super::{
    ifname,
    interfaces::{Flaw, Survey, address_flaw, is_a_bridges_gateway, is_behind_docker},
};
use crate::{
    candidate::{Candidate, name, whole_hosts},
    case::Case,
};

/// The explanation of the connections that failed, or else of those that are still being retried.
pub(crate) fn failed_connections<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let failed = case.standing_with(Fact::ConnectFailed);
    let failed = if failed.is_empty() && !case.ran {
        case.standing_with(Fact::ConnectRetried)
    } else {
        failed
    };
    let Some(rule) = failed.first().and_then(|entry| entry.rule()) else {
        return silent_rejection(case);
    };
    // With lazy connection, init completes before the data's interface is first tried.
    if let Some(candidate) = unreachable_interface(case, &failed)
        .filter(|_| !(case.ran && refused_after_init(case, &failed)))
    {
        return Some(candidate);
    }
    if refused_after_init(case, &failed) {
        return None;
    }
    let targets = failed
        .iter()
        .filter_map(|entry| case.job.host_at(entry.get("address")?))
        .unique()
        .collect_vec();
    let first_address = failed
        .iter()
        .find_map(|entry| ip_address(entry.get("address")?));
    let candidate = Candidate::from_entries(case, rule, &failed)
        .with(
            "target",
            name(targets.iter().map(|host| Identity::host(host))),
        )
        .flag(
            "ipv6",
            first_address.is_some_and(|address| address.is_ipv6()),
        );
    // A host that had a route to the others and now has none has lost its own link.
    let mut without_a_route = failed.iter().map(|entry| {
        let has_none = entry.get("error") == Some("Network is unreachable");
        entry.who().host.filter(|_| has_none && case.ran)
    });
    if let Ok(Some(host)) = without_a_route.all_equal_value() {
        let rule = case.rule(Raised::RouteLost);
        return Some(Candidate { rule, ..candidate }.blaming(whole_hosts(case, [host])));
    }
    let is_known = |host: &str| case.job.named_hosts().any(|(name, _)| name == host);
    Some(match targets[..] {
        [target]
            if is_known(target) && failed.iter().all(|entry| entry.who().host != Some(target)) =>
        {
            candidate.blaming(whole_hosts(case, targets))
        }
        _ => candidate.suspecting(whole_hosts(case, targets)),
    })
}

/// Init has shown that the hosts reach one another, so a refusal means that the listener has gone.
pub(crate) fn refused_after_init(case: &Case, failed: &[&Entry]) -> bool {
    let refused = |entry: &&Entry| {
        matches!(
            entry.get("error"),
            Some("Connection refused" | "Software caused connection abort")
        )
    };
    (case.any_init_completed() || case.ran) && failed.iter().all(refused)
}

/// `failed` may be empty for a job that hangs, which then proves less.
pub(crate) fn unreachable_interface<'a>(
    case: &Case<'a>,
    failed: &[&'a Entry<'a>],
) -> Option<Candidate<'a>> {
    let (job, survey) = (case.job, Survey::new(case.job));
    // A job on one host reaches every address that it has.
    if !job.spans_hosts()
        && job
            .named_hosts()
            .any(|(_, host)| job.stated_size == Some(host.ranks.len() as u32))
    {
        return None;
    }
    let targets = failed
        .iter()
        .filter_map(|entry| ip_address(entry.get("address")?))
        .unique()
        .collect_vec();
    let is_target = |interface: &Interface| {
        interface
            .ip()
            .is_some_and(|address| targets.contains(&address))
    };
    let gloo = failed.iter().any(|entry| remarks::is_from_gloo(entry.text));
    if let Some(candidate) = behind_docker(case, failed) {
        return Some(candidate);
    }
    let unaddressed = targets.is_empty() && !failed.is_empty();
    let flawed = |only_targets: bool| {
        let hosts = job.hosts.iter().filter_map(|(name, host)| {
            // Data may use any listed interface, but only a failed connection suggests that it did.
            let chosen = host.interfaces.iter().filter(|entry| {
                if only_targets {
                    is_target(&entry.0)
                } else {
                    Some(**entry) == host.bootstrap || unaddressed
                }
            });
            chosen
                .filter_map(|(interface, entry)| {
                    Some((
                        survey.flaw(*interface)?,
                        *name,
                        *interface,
                        case.entry(*entry),
                    ))
                })
                .next()
        });
        // On one host every local address works, and clusters that route between subnets are common.
        let counts = |flaw: Flaw| match flaw {
            Flaw::OtherSubnet => only_targets,
            Flaw::LinkLocal => true,
            _ => job.spans_hosts() || !failed.is_empty(),
        };
        hosts
            .filter(|(flaw, ..)| counts(*flaw))
            .min_set_by_key(|(flaw, ..)| *flaw)
    };
    let direct = flawed(true);
    let proven = !direct.is_empty();
    let flawed = if proven { direct } else { flawed(false) };
    let candidate =
        Candidate::new(case.rule(Raised::UnreachableInterfaceChosen)).flag("gloo", gloo);
    let Some(&(flaw, _, interface, _)) = flawed.first() else {
        let is_unknown =
            |address| job.owners(address).is_empty() && !survey.is_on_a_hosts_network(address);
        let guess = |address| {
            (is_a_bridges_gateway(address) && is_unknown(address)).then_some(Flaw::Virtual)
        };
        let (address, flaw) = targets
            .iter()
            .find_map(|address| Some((*address, address_flaw(*address).or(guess(*address))?)))?;
        let fallback = if flaw == Flaw::LinkLocal || gloo {
            String::new()
        } else {
            ifname::without_bridges()
        };
        let candidate = candidate
            .with("interface", address)
            .with("flaw", flaw)
            .with("ifname", fallback)
            .flag("ipv6", address.is_ipv6());
        let certain = flaw == Flaw::LinkLocal || flaw == Flaw::Loopback && job.spans_hosts();
        return Some(candidate.citing(Step::Cause, failed).at_most(if certain {
            Confidence::High
        } else {
            Confidence::Medium
        }));
    };
    // One host may send through its own ports, and hosts on one cable reach each other's link-local addresses.
    let hosts = job.named_hosts().count();
    let may_work = failed.is_empty()
        && !case.went_wrong()
        && (hosts == 1 || flaw == Flaw::LinkLocal && flawed.len() == hosts);
    let candidate = candidate
        .with(
            "interface",
            format!("{} ({})", interface.name, interface.address),
        )
        .with("flaw", flaw)
        .flag(
            "ipv6",
            interface.ip().is_some_and(|address| address.is_ipv6()),
        )
        .citing(
            Step::Cause,
            &flawed.iter().map(|(.., entry)| *entry).collect_vec(),
        )
        .citing(Step::Then, failed)
        .blaming(whole_hosts(
            case,
            flawed.iter().filter_map(|(_, host, ..)| *host),
        ))
        .at_most(if proven && flaw != Flaw::OtherSubnet {
            Confidence::High
        } else if may_work {
            Confidence::Low
        } else {
            Confidence::Medium
        });
    Some(match ifname::fix(job, &survey) {
        Some((setting, left)) if left.is_empty() => candidate.with("ifname", setting),
        Some((setting, left)) => candidate.with("ifname", setting).with(
            "leaves",
            format!(
                ". NCCL then chooses from {}",
                left.iter().take(6).join(", ")
            ),
        ),
        None => candidate,
    })
}

fn behind_docker<'a>(case: &Case<'a>, failed: &[&'a Entry<'a>]) -> Option<Candidate<'a>> {
    let job = case.job;
    let isolated = job.hosts.iter().filter_map(|(name, host)| {
        let (interface, entry) = host.bootstrap?;
        host.interfaces
            .iter()
            .all(|(interface, _)| interface.ip().is_some_and(is_behind_docker))
            .then_some((*name, interface, case.entry(entry)))
    });
    let isolated = isolated.collect_vec();
    let candidate = Candidate::new(case.rule(Raised::ContainerNetworkOnly))
        .flag("container", true)
        .citing(
            Step::Cause,
            &isolated.iter().map(|(.., entry)| *entry).collect_vec(),
        );
    let Some((_, interface, _)) = isolated
        .first()
        .filter(|_| job.spans_hosts() || !failed.is_empty())
    else {
        let address = failed
            .iter()
            .filter_map(|entry| ip_address(entry.get("address")?))
            .find(|address| is_behind_docker(*address))?;
        return Some(
            candidate
                .with("interface", address)
                .citing(Step::Cause, failed)
                .at_most(Confidence::Medium),
        );
    };
    let candidate = candidate
        .with("interface", interface.address)
        .citing(Step::Then, failed);
    let candidate = candidate.blaming(whole_hosts(
        case,
        isolated.iter().filter_map(|(host, ..)| *host),
    ));
    Some(if failed.is_empty() {
        candidate.at_most(Confidence::Medium)
    } else {
        candidate
    })
}

/// A system error that rises from the socket code through the bootstrap code, with no WARN.
fn silent_rejection<'a>(case: &Case<'a>) -> Option<Candidate<'a>> {
    let frames = |file: &'static str| {
        let in_file = move |event: &Event| matches!(event, Event::Trace(frame) if frame.result == 2 && frame.file.ends_with(file));
        case.job
            .events()
            .filter(move |(_, event)| in_file(event))
            .map(|(entry, _)| entry)
    };
    let entries = frames("socket.cc").collect_vec();
    if case.any_init_completed() || entries.is_empty() || frames("bootstrap.cc").next().is_none() {
        return None;
    }
    unreachable_interface(case, &entries).or_else(|| {
        Some(Candidate::from_entries(
            case,
            case.rule(Raised::BootstrapConnectFailed),
            &entries,
        ))
    })
}
