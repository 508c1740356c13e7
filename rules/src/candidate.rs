//! An explanation while it is being put together. It points at its evidence, which only the presenter quotes.

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use triage_corpus::{
    Blame, Confidence, Corpus, Raised, Refinement, Rule, Trait, Values, is_supplied,
};
use triage_job::{Content, Entry, Exception, Identity};
use triage_parser::{python, rank_list};
use triage_report::{Step, Wait, describe, fold_hosts, fold_ranks};

use crate::case::Case;

/// The values of so many captures are looked at, of lines that all say the same.
const MAX_CAPTURES: usize = 1000;
/// So many lines of an error are held against the known cases.
const MAX_LINES_READ: usize = 8;

#[derive(Clone)]
pub(crate) struct Candidate<'a> {
    pub rule: &'a Rule,
    pub confidence: Confidence,
    /// For the rule's prose.
    pub values: Values,
    pub culprits: Vec<Identity<'a>>,
    pub suspects: Vec<Identity<'a>>,
    pub evidence: Vec<Citation<'a>>,
    pub waits: Vec<Wait>,
    /// The entries that `evidence` stands for.
    pub entries: Vec<&'a Entry<'a>>,
    /// Why it ranks where it does.
    pub reason: &'static str,
    /// Why it is less sure than its rule.
    pub doubt: Option<&'static str>,
}

/// One piece of evidence, which stands for all that say the same.
#[derive(Clone)]
pub(crate) struct Citation<'a> {
    pub step: Step,
    pub source: Source<'a>,
    pub whos: Vec<Identity<'a>>,
}

#[derive(Clone)]
pub(crate) enum Source<'a> {
    Entry(&'a Entry<'a>),
    Record(Record),
}

/// Something that a dump or a count of calls holds, in words.
#[derive(Clone)]
pub(crate) struct Record {
    pub file: usize,
    pub line: Option<u64>,
    pub text: String,
    pub stack: Vec<String>,
}

impl<'a> Citation<'a> {
    pub(crate) fn of(step: Step, entries: &[&'a Entry<'a>]) -> Option<Self> {
        Some(Self {
            step,
            source: Source::Entry(clearest(entries)?),
            whos: entries.iter().map(|entry| entry.who()).collect(),
        })
    }
}

impl<'a> Candidate<'a> {
    pub(crate) fn new(rule: &'a Rule) -> Self {
        let (values, culprits, suspects, evidence, waits, entries) = Default::default();
        Self {
            rule,
            confidence: rule.confidence,
            values,
            culprits,
            suspects,
            evidence,
            waits,
            entries,
            reason: "",
            doubt: None,
        }
    }

    /// What `rule` says of `entries`, which are not empty.
    pub(crate) fn from_entries(case: &Case<'a>, rule: &'a Rule, entries: &[&'a Entry<'a>]) -> Self {
        let mut candidate = Self::new(rule).citing(Step::Cause, entries);
        let shown = clearest(entries);
        match shown.map(|entry| &entry.content) {
            Some(Content::Warning { message, .. }) => {
                candidate = candidate.with("message", message)
            }
            Some(Content::Exception(exception)) => {
                candidate = candidate.with("exception", in_one_line(exception));
            }
            _ => {}
        }
        let hits = shown
            .into_iter()
            .chain(entries.iter().copied())
            .filter_map(|entry| entry.hit.as_ref());
        for (name, value) in hits.flat_map(|hit| &hit.captures).take(MAX_CAPTURES) {
            candidate
                .values
                .entry((*name).into())
                .or_insert_with(|| (*value).into());
        }
        candidate
            .with("loggers", name(entries.iter().map(|entry| entry.who())))
            .blaming(blamed(case, rule, entries))
    }

    /// An empty value stays unknown.
    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        debug_assert!(is_supplied(name), "corpus/src/values.rs must list `{name}`");
        self.values.extend(
            Some((name.to_owned(), value.to_string())).filter(|(_, value)| !value.is_empty()),
        );
        self
    }

    /// A value that a fix can ask for with `needs` or `unless`.
    pub(crate) fn flag(self, name: &str, is_set: bool) -> Self {
        if is_set { self.with(name, "yes") } else { self }
    }

    pub(crate) fn citing(mut self, step: Step, entries: &[&'a Entry<'a>]) -> Self {
        self.evidence.extend(Citation::of(step, entries));
        self.entries.extend(entries);
        self
    }

    pub(crate) fn blaming(mut self, culprits: impl IntoIterator<Item = Identity<'a>>) -> Self {
        self.culprits = distinct(culprits);
        self
    }

    pub(crate) fn suspecting(mut self, suspects: impl IntoIterator<Item = Identity<'a>>) -> Self {
        self.suspects = distinct(suspects);
        self
    }

    /// Blames nobody, though its summary still says who it is about.
    pub(crate) fn without_blame(self) -> Self {
        let who = name(self.culprits.iter().copied());
        let hosts = name(
            self.culprits
                .iter()
                .filter_map(|who| who.host.map(Identity::host)),
        );
        self.with("who", who).with("hosts", hosts).blaming([])
    }

    /// Those that it blamed become its suspects.
    pub(crate) fn only_suspecting(self) -> Self {
        let suspects = self
            .culprits
            .iter()
            .chain(&self.suspects)
            .copied()
            .collect_vec();
        self.at_most(Confidence::Low)
            .without_blame()
            .suspecting(suspects)
    }

    pub(crate) fn at_most(mut self, confidence: Confidence) -> Self {
        self.confidence = self.confidence.min(confidence);
        self
    }

    /// The line that it shows first as the cause.
    pub(crate) fn cause_entry(&self) -> Option<&'a Entry<'a>> {
        self.evidence
            .iter()
            .find_map(|citation| match citation.source {
                Source::Entry(entry) if citation.step == Step::Cause => Some(entry),
                _ => None,
            })
    }

    /// The known case that the lines of its cause are, with what that captures.
    pub(crate) fn refinement(&self, corpus: &'a Corpus) -> Option<(&'a Refinement, Values)> {
        let first = self.cause_entry()?;
        // Of an error that no rule reads, any of the last lines may say what it is.
        let is_of_its_message = |entry: &&Entry| {
            self.rule.has(Trait::Unread)
                && first.exception().is_none()
                && entry.log() == first.log()
        };
        let others = self.entries.iter().copied().filter(is_of_its_message);
        let mut message = vec![first.text];
        message.extend(others.take(MAX_LINES_READ).map(|entry| entry.text));
        let mut traceback = Vec::new();
        if let Some(exception) = first.exception() {
            message.extend(&exception.further_lines);
            traceback.extend(exception.lines.iter().map(|line| line.text));
        }
        corpus.refine(self.rule, &message, &traceback)
    }

    pub(crate) fn is(&self, rule: Raised) -> bool {
        self.rule.id() == rule.id()
    }
}

/// An exception for a headline, which does not end at a colon or at a bare class.
fn in_one_line(exception: &Exception) -> String {
    let mut text = exception.text.trim_end().to_owned();
    let mut further = exception.further_lines.iter();
    if triage_parser::remarks::only_counts_errors(&text) {
        text.push(':');
    }
    while text.ends_with(':') {
        match further.next() {
            Some(line) => text = format!("{text} {line}"),
            None => text.truncate(text.len() - 1),
        }
    }
    match exception.source.filter(|_| !text.contains(' ')) {
        Some(source) => format!("{text} at `{source}`"),
        None => text,
    }
}

fn blamed<'a>(case: &Case<'a>, rule: &Rule, entries: &[&'a Entry<'a>]) -> Vec<Identity<'a>> {
    let writers = entries.iter().map(|entry| entry.who());
    match rule.blame {
        Blame::Nobody => Vec::new(),
        Blame::Rank => writers
            .map(|who| Identity {
                host: who
                    .host
                    .or(who.rank.and_then(|rank| case.job.who(rank).host)),
                ..who
            })
            .collect(),
        Blame::Host => {
            let (placed, unplaced): (Vec<_>, Vec<_>) = writers.partition(|who| who.host.is_some());
            whole_hosts(case, placed.iter().filter_map(|who| who.host))
                .into_iter()
                .chain(unplaced)
                .collect()
        }
        Blame::Named => {
            let host = writers
                .map(|who| who.host)
                .all_equal_value()
                .ok()
                .flatten()
                .filter(|_| rule.has(Trait::SameHost));
            let named = named_ranks(entries)
                .into_iter()
                .map(|rank| case.job.who(rank));
            named
                .map(|who| Identity {
                    host: who.host.or(host),
                    ..who
                })
                .collect()
        }
    }
}

/// The global ranks that lines name. A line that gives its writer's `group_rank` names ranks of that group.
fn named_ranks(entries: &[&Entry]) -> Vec<u32> {
    let place = |entry: &Entry| entry.who().rank.zip(entry.number("group_rank"));
    if entries
        .iter()
        .filter_map(|entry| place(entry))
        .all(|(global, in_group)| global == in_group)
    {
        return entries
            .iter()
            .filter_map(|entry| entry.get("ranks"))
            .unique()
            .flat_map(rank_list)
            .unique()
            .collect();
    }
    // Groups take every so many ranks. The lowest writers at two places in them show how many.
    let lowest = entries
        .iter()
        .filter_map(|entry| place(entry))
        .map(|(global, at)| (at, global))
        .into_grouping_map()
        .min();
    let strides = lowest
        .iter()
        .sorted()
        .tuple_windows()
        .map(|((at, first), (next, second))| second.checked_sub(*first)?.checked_div(next - at));
    let Ok(Some(stride)) = strides.into_iter().all_equal_value() else {
        return Vec::new();
    };
    let global = |entry: &&Entry| {
        let (own, at) = place(entry)?;
        own.checked_sub(at.checked_mul(stride)?)?
            .checked_add(entry.number("ranks")?.checked_mul(stride)?)
    };
    entries.iter().filter_map(global).unique().collect()
}

/// Each rank of the hosts, or the host alone where its ranks are unknown.
pub(crate) fn whole_hosts<'a>(
    case: &Case<'a>,
    hosts: impl IntoIterator<Item = &'a str>,
) -> Vec<Identity<'a>> {
    let ranks = |host| {
        case.job
            .hosts
            .get(&Some(host))
            .map_or(&[][..], |host| &host.ranks)
    };
    let parties = |host| {
        ranks(host)
            .iter()
            .map(|rank| case.job.who(*rank))
            .chain(ranks(host).is_empty().then(|| Identity::host(host)))
    };
    hosts.into_iter().unique().flat_map(parties).collect()
}

/// One for each rank, and one for each host of which no rank is known.
fn distinct<'a>(whos: impl IntoIterator<Item = Identity<'a>>) -> Vec<Identity<'a>> {
    let (ranks, hosts): (Vec<_>, Vec<_>) = whos.into_iter().partition(|who| who.rank.is_some());
    let placed: FxHashSet<_> = ranks.iter().map(|who| who.host).collect();
    let hosts = hosts
        .into_iter()
        .filter(|who| who.host.is_some() && !placed.contains(&who.host));
    ranks
        .into_iter()
        .chain(hosts)
        .sorted()
        .dedup_by(|a, b| (a.rank, a.host) == (b.rank, b.host))
        .collect()
}

/// The folded ranks and hosts.
pub(crate) fn sets<'a>(whos: impl IntoIterator<Item = Identity<'a>>) -> (String, String) {
    let (mut ranks, mut hosts, mut all_placed) = (Vec::new(), Vec::new(), true);
    for Identity { rank, host, .. } in whos {
        ranks.extend(rank);
        hosts.extend(host.filter(|host| hosts.last() != Some(host)));
        // Beside a rank whose host is unknown, a list of hosts would seem to include it.
        all_placed &= rank.is_none() || host.is_some();
    }
    (
        fold_ranks(ranks),
        fold_hosts(hosts.into_iter().filter(|_| all_placed)),
    )
}

/// `ranks 0-7 on node-a`, or nothing.
pub(crate) fn name<'a>(whos: impl IntoIterator<Item = Identity<'a>>) -> String {
    let (ranks, hosts) = sets(whos);
    describe(&ranks, &hosts)
}

/// The line to show for many: the original before a repeat, and the lowest rank, so that file order does not matter.
fn clearest<'a>(entries: &[&'a Entry<'a>]) -> Option<&'a Entry<'a>> {
    entries.iter().copied().min_by_key(|entry| {
        let is_repeat = entry.is_quoted || matches!(entry.content, Content::Summary);
        let lacks_frame = entry
            .exception()
            .is_some_and(|exception| exception.own_frames.is_empty());
        let is_torn = entry
            .exception()
            .is_some_and(|it| python::is_torn(it.name, it.text));
        let who = entry.who();
        (
            is_repeat,
            is_torn,
            lacks_frame,
            who.rank.is_none(),
            who.rank,
            who.host,
        )
    })
}

/// The entries of each rule, in the order of their first lines.
pub(crate) fn by_rule<'a>(
    case: &Case<'a>,
    entries: impl IntoIterator<Item = &'a Entry<'a>>,
) -> Vec<(&'a Rule, Vec<&'a Entry<'a>>)> {
    let mut groups: Vec<(&Rule, Vec<_>)> = Vec::new();
    for entry in entries {
        let rule = entry
            .rule()
            .unwrap_or_else(|| case.rule(Raised::UnknownWarning));
        match groups
            .iter_mut()
            .find(|(other, _)| std::ptr::eq(*other, rule))
        {
            Some((_, entries)) => entries.push(entry),
            None => groups.push((rule, vec![entry])),
        }
    }
    groups
}

/// A candidate for each rule among `entries`, the surest first.
pub(crate) fn candidates_of<'a>(
    case: &Case<'a>,
    entries: impl IntoIterator<Item = &'a Entry<'a>>,
) -> Vec<Candidate<'a>> {
    let candidates = by_rule(case, entries)
        .into_iter()
        .map(|(rule, entries)| Candidate::from_entries(case, rule, &entries));
    candidates
        .sorted_by_key(|candidate| (Reverse(candidate.confidence), candidate.rule.id()))
        .collect()
}
