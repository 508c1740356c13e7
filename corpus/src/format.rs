//! The shape of a corpus file. It is public interface: see `docs/rules.md`.

use serde::Deserialize;

use crate::{Spanned, traits::Trait, wording::Wording};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    #[serde(default)]
    pub mute: Vec<Spanned<String>>,
    #[serde(default)]
    pub cause: Vec<Cause>,
    #[serde(default)]
    pub rule: Vec<Rule>,
    #[serde(default)]
    pub refinement: Vec<crate::Refinement>,
}

/// A kind of fault, which many rules may find: a `[[cause]]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cause {
    pub(crate) id: Spanned<String>,
    /// The headline, where a rule's summary cannot be filled in.
    pub title: String,
    /// The explanation, shown as written.
    pub means: String,
    /// What to do with the job, unless the rule says otherwise.
    pub action: Action,
    traits: Option<Vec<Trait>>,
    /// Shown after those of the rule.
    #[serde(default, rename = "fix")]
    pub fixes: Vec<Fix>,
    /// Links for further reading.
    #[serde(default)]
    pub references: Vec<String>,
}

/// What one kind of line means: a `[[rule]]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub(crate) id: Spanned<String>,
    pub(crate) cause: Option<Spanned<String>>,
    /// What its line proves.
    pub role: Role,
    /// Hands its lines to an analysis.
    pub fact: Option<Fact>,
    /// Its own, to which loading adds those of its cause.
    #[serde(default)]
    pub(crate) traits: Vec<Trait>,
    /// Names that fixes may ask for once it has fired anywhere in a job.
    #[serde(default)]
    pub marks: Vec<String>,
    /// Replaces the action of its cause.
    pub action: Option<Action>,
    /// Whether the fixes of its cause follow its own.
    #[serde(default = "yes")]
    pub cause_fixes: bool,
    /// Whom its line shows to be at fault.
    #[serde(default)]
    pub blame: Blame,
    /// How firmly its line shows the cause.
    #[serde(default)]
    pub confidence: Confidence,
    /// Also fire on lines that their logger filed as information or as a warning.
    #[serde(default)]
    pub any_level: bool,
    /// The headline, a template. A context rule needs none.
    #[serde(default)]
    pub summary: String,
    /// The explanation, shown as written.
    pub means: String,
    /// Empty for a rule that an analysis raises by its id.
    #[serde(default)]
    pub wordings: Vec<Wording>,
    /// Any of these stops it on a line.
    #[serde(default)]
    pub unless: Vec<Wording>,
    /// Sample lines that must go to this rule, at least one for each wording.
    #[serde(default)]
    pub fires: Vec<Spanned<String>>,
    /// Sample lines that must not go to it.
    #[serde(default)]
    pub quiet: Vec<Spanned<String>>,
    /// Shown before the fixes of the cause.
    #[serde(default, rename = "fix")]
    pub fixes: Vec<Fix>,
    /// Links for further reading.
    #[serde(default)]
    pub references: Vec<String>,
    /// It is from the user's own files, and so wins over a built-in rule.
    #[serde(skip)]
    pub from_site: bool,
}

impl Fix {
    /// Its text with no job at hand, and what it is offered for.
    pub fn described(&self) -> String {
        let text = crate::unfilled(&self.text);
        if self.needs.is_empty() {
            text
        } else {
            format!("(With {}) {text}", self.needs.join(" and "))
        }
    }
}

pub(crate) fn yes() -> bool {
    true
}

impl Cause {
    /// A cause that states none, and drains hosts, is a fault of their hardware.
    pub fn traits(&self) -> &[Trait] {
        match &self.traits {
            Some(traits) => traits,
            None if self.action == Action::ExcludeHosts => &[Trait::MachineFault, Trait::Hardware],
            None => &[],
        }
    }

    /// Whether it has a trait.
    pub fn has(&self, wanted: Trait) -> bool {
        self.traits().contains(&wanted)
    }

    /// A site's cause that replaces ours ranks as ours did, unless it says otherwise.
    pub(crate) fn inherit_traits(&mut self, replaced: &Self) {
        self.traits = self.traits.take().or_else(|| replaced.traits.clone());
    }

    /// Its lasting name in reports and for `explain`.
    pub fn id(&self) -> &str {
        self.id.get_ref()
    }
}

impl Rule {
    /// Whether it or its cause has a trait.
    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    /// Whether both name the same cause.
    pub fn shares_cause_with(&self, other: &Self) -> bool {
        self.cause() == other.cause()
    }

    /// Its lasting name in reports and for `explain`.
    pub fn id(&self) -> &str {
        self.id.get_ref()
    }

    /// The id of its cause, or `unknown` if it names none.
    pub fn cause(&self) -> &str {
        self.cause
            .as_ref()
            .map_or("unknown", |cause| cause.get_ref())
    }
}

/// What a line proves. Where several rules match one line, the first role here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It only looks bad.
    Harmless,
    /// A failure that started here.
    Cause,
    /// A failure that may have started elsewhere: the verdict when nothing else explains it.
    Symptom,
    /// No failure in itself, but the likely cause if the job did fail.
    Hint,
    /// Proof that the job failed, and never of why.
    Fallout,
    /// Something that hurts without failing.
    Advisory,
    /// Neither good nor bad: it only carries a fact.
    Context,
}

/// Whom a line shows to be at fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blame {
    /// The logger is a witness.
    #[default]
    Nobody,
    /// The rank that wrote the line.
    Rank,
    /// The logger's host, with all its ranks.
    Host,
    /// The ranks that the wording captures as `ranks`.
    Named,
}

/// How firmly a line shows its cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    /// The cause is a guess.
    Low,
    /// The cause is the likeliest of several.
    #[default]
    Medium,
    /// The line admits no other cause.
    High,
}

/// What to do with the job next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// The same job may succeed.
    Retry,
    /// Run it again without the blamed hosts.
    ExcludeHosts,
    /// A setting or the environment must change.
    FixConfig,
    /// The program must change.
    FixCode,
    /// A person has to look.
    Investigate,
}

/// The name under which the analyses consume a rule's lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    /// A connect to `address` gave up with `error`.
    ConnectFailed,
    /// A connect to `address` failed with `error`, and is being tried again.
    ConnectRetried,
    /// The connection to `peer` broke.
    PeerLost,
    /// RDMA retries towards `peer` ran out.
    RetriesExceeded,
    /// Another RDMA operation failed in a way that the choice of HCAs can explain.
    FabricError,
    /// RDMA is not available on the host.
    NoRdmaDevice,
    /// The `network` that `NCCL_NET` asks for is not there.
    NetworkMissing,
    /// A network plugin is not available.
    PluginFailed,
    /// A message between ranks had the wrong size.
    Truncated,
    /// `/dev/shm` had no room for `bytes`.
    ShmFull,
    /// A disk has no room left.
    DiskFull,
    /// The store at `address` does not answer.
    StoreUnreachable,
    /// A collective timed out, in a wording that has no sequence number.
    TimedOut,
    /// PyTorch's watchdog thread was itself blocked.
    WatchdogStuck,
    /// Rank `first` issued `first_call` where rank `second` issued `second_call`.
    Disagreement,
    /// A process ended on a signal of its own, or on SIGKILL.
    Died,
    /// A process ended with an error status or by aborting, which it does after saying why.
    Exited,
    /// A launcher is stopping process `pid`.
    Stopping,
    /// The scheduler or a user stopped the job.
    Stopped,
    /// A launcher gave up for good.
    GaveUp,
    /// All the processes of one launcher ended with no error.
    WorkersDone,
    /// A launcher started.
    Launched,
    /// A launcher was told to write its processes' output to other files, at `path`.
    Redirected,
    /// A line of the scheduler's report on a job: its `head`, or its last, which says that the output is `above` or follows.
    JobReport,
    /// The job is getting on with its work.
    Progress,
    /// The work itself, or its launcher, printed what comes only at its end.
    Finished,
    /// Words of an end, which a batch script may print whatever happened.
    SaidFinished,
    /// A checkpoint was saved, at `step`.
    Checkpoint,
    /// A server's ranks are about to run their first collective.
    Connecting,
    /// A server has started, and takes requests.
    Serving,
    /// An allocation did not fit on a GPU. PyTorch's message also lists who holds its memory.
    GpuFull,
    /// An orderly shutdown began.
    ShuttingDown,
    /// A run of a benchmark began.
    BenchmarkLaunched,
    /// An RDMA port came back.
    PortUp,
    /// NCCL could not open one of a host's RDMA ports.
    HcaNotOpened,
    /// A NCCL call returned `error` to the program.
    CallFailed,
    /// `nccl-triage run` saw no progress, and `killed` the job if that is captured.
    Stalled,
    /// A rank announced itself as `rank` of `world`.
    Joined,
    /// Like `Joined`, but before the rendezvous, so a rank without such a line has not come.
    Arrived,
    /// A process is still waiting, which is a hang if nothing follows.
    Waiting,
    /// A launcher expects `nodes` hosts.
    ExpectsNodes,
    /// A benchmark printed its heading, and its results should follow.
    BenchmarkStarted,
    /// From the kernel's log, which also holds events of other jobs.
    Kernel,
    /// A script echoed that variable `name` is `value`.
    Setting,
    /// A script echoed that variable `name` is `value`. Only the choice of fixes relies on it.
    Exported,
    /// nccl-triage itself wrote it.
    Reported,
}

/// One thing to try: a `[[rule.fix]]` or `[[cause.fix]]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fix {
    /// Whether it removes the cause or avoids it.
    #[serde(default)]
    pub kind: FixKind,
    /// What to do, a template.
    pub text: String,
    /// A shell line to show, a template. It is never run.
    pub command: Option<String>,
    /// Environment variables as `NAME=value`. They make the command if there is no other.
    #[serde(default)]
    pub set: Vec<String>,
    /// Offered only when all of these values are known, besides those that the fix quotes.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Not offered when any of these values is known.
    #[serde(default)]
    pub unless: Vec<String>,
    /// Of the fixes with one topic, only the first that applies is offered.
    pub topic: Option<String>,
}

/// Whether a fix has a cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FixKind {
    /// It removes the cause.
    #[default]
    Remedy,
    /// It avoids the cause, at a cost that its text states.
    Workaround,
}
