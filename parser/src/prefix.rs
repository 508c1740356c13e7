//! What launchers, loggers and log collectors put in front of a message. They stack in any order.

mod servers;

use std::net::Ipv4Addr;

use nom::{
    Parser,
    branch::alt,
    bytes::complete::{tag, take, take_till, take_till1, take_until, take_while_m_n, take_while1},
    character::complete::{alpha1, char, digit1, one_of, space1},
    combinator::{eof, opt, peek, value, verify},
    sequence::{delimited, preceded, terminated},
};

pub use self::servers::Seat;
use self::servers::Worker;
use crate::{
    grammar::{Parsed, host_name, rank},
    time::{self, Time},
};

/// What the prefixes of one message say about its writer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prefix<'a> {
    /// The writer's host, where a prefix names it.
    pub host: Option<&'a str>,
    /// The pod or cloud node whose output this is. Its host may have another name, and it may relay other hosts' lines.
    pub source: Option<&'a str>,
    /// The writer's process id, where a prefix gives it.
    pub pid: Option<u32>,
    /// PyTorch's `[rankN]:`, the only prefix that is always a global rank.
    pub rank: Option<u32>,
    /// The rank that an inference engine gives its worker, unless the engine may be one of many in a Ray job.
    pub engine_rank: Option<u32>,
    /// The same for an engine that gives only the ranks in its parallel groups.
    pub seat: Option<Seat>,
    /// The writer's number among the ranks of its host.
    pub local_rank: Option<u32>,
    /// An srun or MPI task: a rank, or a whole torchrun.
    pub task: Option<u32>,
    /// The process (or, to PyTorch 2.4, thread) that wrote a torchrun line.
    pub agent: Option<u64>,
    /// The writer's own time. A collector's is left out: it is on another clock.
    pub time: Option<Time>,
    /// The logger filed the message below error level.
    pub mild: bool,
    /// The line has the header of PyTorch's C++ logger.
    pub native: bool,
    /// A prefix names a pod, which is then the `source`.
    pub kubernetes: bool,
    /// Ray relayed it, and Ray folds similar lines of different ranks into one.
    pub relayed: bool,
}

#[derive(Clone)]
enum Tag<'a> {
    Rank(u32),
    LocalRank(u32),
    Task(u32),
    Host(&'a str),
    Pod(&'a str),
    Node(&'a str),
    /// Ray's, with a pid, an address and a rank.
    Actor(Option<u32>, Option<&'a str>, Option<u32>),
    Worker(Worker),
    Native(char, Option<Time>),
    /// With the writer, if that is torchrun. Paddle, JAX and PyTorch's compiler use this header too.
    Glog(char, Time, Option<u64>),
    Syslog(Option<Time>, &'a str),
    Time(Time),
    Level(&'a str),
    Noise,
}

impl<'a> Prefix<'a> {
    /// Reads prefixes until the message starts, and returns the message.
    pub fn read(&mut self, line: &'a str) -> &'a str {
        let mut rest = line.trim_start();
        while let Ok((after, tag)) = any_tag(rest) {
            self.apply(tag);
            rest = after.trim_start();
        }
        rest
    }

    /// The part that a launcher added to the whole line, which holds for every message glued into it.
    pub(crate) fn of_line(self) -> Self {
        Self {
            rank: None,
            engine_rank: None,
            seat: None,
            agent: None,
            time: None,
            mild: false,
            native: false,
            ..self
        }
    }

    fn apply(&mut self, tag: Tag<'a>) {
        match tag {
            // `torchrun --role rank --tee` prints the local rank in the same shape, further out.
            Tag::Rank(rank) => self.local_rank = self.rank.replace(rank).or(self.local_rank),
            Tag::LocalRank(rank) => self.local_rank = Some(rank),
            Tag::Task(task) => self.task = self.task.or(Some(task)),
            Tag::Host(host) => self.host = self.host.or(Some(host)),
            Tag::Pod(pod) => (self.source, self.kubernetes) = (Some(pod), true),
            Tag::Node(node) => self.source = Some(node),
            Tag::Worker(worker) => {
                let is_the_actor = worker.pid.is_some() && worker.pid == self.pid;
                let is_the_jobs = !self.relayed || is_the_actor;
                self.engine_rank = worker.rank.filter(|_| is_the_jobs);
                self.seat = worker.seat.filter(|_| is_the_jobs);
                self.pid = worker.pid.or(self.pid);
                self.time = worker.time.or(self.time);
                self.mild |= worker.is_mild;
            }
            Tag::Actor(pid, address, rank) => {
                (self.pid, self.host, self.relayed) = (pid, address.or(self.host), true);
                (self.rank, self.seat) = (rank.or(self.rank), None);
            }
            Tag::Native(level, time) => {
                (self.native, self.time, self.mild) = (true, time, "IWV".contains(level))
            }
            Tag::Glog(level, time, agent) => {
                (self.agent, self.time, self.mild) = (agent, Some(time), "IWV".contains(level));
            }
            Tag::Syslog(time, host) => (self.time, self.host) = (time, Some(host)),
            Tag::Time(time) => self.time = Some(time),
            Tag::Level(level) => self.mild = !matches!(level, "ERROR" | "CRITICAL"),
            Tag::Noise => {}
        }
    }
}

/// Only those are tried that can start as `input` does.
fn any_tag(input: &str) -> Parsed<'_, Tag<'_>> {
    match input.as_bytes().first() {
        Some(b'[') if input[1..].starts_with(|c: char| c.is_ascii_digit()) => {
            alt((mpi, own_time, servers::sglang, servers::ucx, bracketed)).parse(input)
        }
        Some(b'[') => alt((
            torch_rank,
            tee,
            native,
            pod,
            own_time,
            servers::tensorrt_llm,
            servers::ucx,
            bracketed,
        ))
        .parse(input),
        Some(b'(') => alt((skypilot, servers::process, servers::raylet)).parse(input),
        Some(b'>' | b'|' | b':' | b'"') => value(Tag::Noise, take(1usize)).parse(input),
        Some(b'#') => test_runner(input),
        // A table's row, or a bar.
        Some(b'0'..=b'9')
            if input
                .trim_start_matches(|c: char| c.is_ascii_digit())
                .starts_with([' ', '%']) =>
        {
            compose(input)
        }
        Some(b'0'..=b'9') => {
            alt((srun, iso_time, collector_time, stream, compose, pdsh)).parse(input)
        }
        Some(b's') if input.starts_with("std") => alt((stream, compose, pdsh)).parse(input),
        // Only a host's name starts like most of NCCL's lines and most prose.
        Some(_) if starts_with_a_word(input) => match host_name(input)?.0.as_bytes() {
            [b':', b' ', ..] | [b':'] => pdsh(input),
            [b' ' | b'\t', ..] => compose(input),
            _ => Err(nom::Err::Error(())),
        },
        _ => alt((
            srun,
            servers::library,
            glog,
            syslog,
            collector_time,
            servers::vllm,
            servers::dynamo,
            servers::verl,
            test_runner,
            compose,
            pdsh,
        ))
        .parse(input),
    }
}

/// Other than a month's or a day's name.
fn starts_with_a_word(input: &str) -> bool {
    matches!(
        input.as_bytes(),
        [b'a'..=b'z', ..] | [b'A'..=b'Z', b'a'..=b'z', ..]
    ) && input.as_bytes().get(3) != Some(&b' ')
}

fn torch_rank(input: &str) -> Parsed<'_, Tag<'_>> {
    delimited(tag("[rank"), rank, tag("]:"))
        .map(Tag::Rank)
        .parse(input)
}

fn tee(input: &str) -> Parsed<'_, Tag<'_>> {
    let role = take_while1(|c: char| c.is_ascii_alphabetic() || c == '_');
    delimited(
        (char('['), role),
        rank,
        (opt((char('|'), digit1)), tag("]:")),
    )
    .map(Tag::LocalRank)
    .parse(input)
}

fn mpi(input: &str) -> Parsed<'_, Tag<'_>> {
    let place = opt((char('['), take_until("]"), char(']')));
    delimited(
        (char('['), opt((digit1, char(',')))),
        rank,
        (char(']'), place, tag("<std"), alpha1, tag(">:")),
    )
    .map(Tag::Task)
    .parse(input)
}

fn native(input: &str) -> Parsed<'_, Tag<'_>> {
    let place = (char(' '), host_name, char(':'), digit1, char(']'));
    delimited(char('['), (one_of("IWEF"), opt(time::glog)), place)
        .map(|(level, time)| Tag::Native(level, time))
        .parse(input)
}

fn glog(input: &str) -> Parsed<'_, Tag<'_>> {
    let id = nom::character::complete::u64;
    (
        one_of("VIWEF"),
        time::glog,
        space1,
        id,
        char(' '),
        take_till1(|c| c == ']' || c == ' '),
        char(']'),
    )
        .map(|(level, time, _, id, _, file, _)| {
            Tag::Glog(
                level,
                time,
                crate::torchrun::is_its_source(file).then_some(id),
            )
        })
        .parse(input)
}

/// Whether `input` starts with a prefix that PyTorch or torchrun writes at the start of a message.
pub fn starts_message(input: &str) -> bool {
    alt((
        torch_rank,
        preceded(peek(tag("[default")), tee),
        native,
        glog,
        servers::sglang,
    ))
    .parse(input)
    .is_ok()
}

fn pod(input: &str) -> Parsed<'_, Tag<'_>> {
    delimited(tag("[pod/"), host_name, (take_until("]"), char(']')))
        .map(Tag::Pod)
        .parse(input)
}

/// NCCL's and Python's `[2025-03-04 05:06:07]`, and the `[Sun Apr 26 23:12:26 2026]` of `dmesg -T`.
fn own_time(input: &str) -> Parsed<'_, Tag<'_>> {
    let dmesg = preceded((alpha1, char(' ')), time::ctime);
    delimited(char('['), alt((time::spaced_iso, dmesg)), char(']'))
        .map(Tag::Time)
        .parse(input)
}

fn level(input: &str) -> Parsed<'_, &str> {
    alt((
        tag("DEBUG"),
        tag("INFO"),
        tag("WARNING"),
        tag("ERROR"),
        tag("CRITICAL"),
    ))
    .parse(input)
}

/// Any other `[...]`, except a bare number: that may be the device of a NCCL line whose host was cut off.
fn bracketed(input: &str) -> Parsed<'_, Tag<'_>> {
    let other = verify(
        take_while_m_n(1, 80, |c| c != ']' && c != '['),
        |text: &str| text.parse::<u8>().is_err(),
    );
    let inside = alt((
        terminated(level, peek(char(']'))).map(Tag::Level),
        value(Tag::Noise, other),
    ));
    delimited(char('['), inside, char(']')).parse(input)
}

/// `(worker1, rank=1, pid=77, ip=10.0.0.2)`, whose rank counts nodes and whose process is not the job's.
fn skypilot(input: &str) -> Parsed<'_, Tag<'_>> {
    let address = opt(preceded(tag(", ip="), host_name));
    (
        char('('),
        host_name,
        (tag(", rank="), digit1, tag(", pid="), digit1),
        address,
        char(')'),
    )
        .map(|(_, name, _, address, _)| Tag::Node(address.unwrap_or(name)))
        .parse(input)
}

fn label_end(input: &str) -> Parsed<'_, &str> {
    preceded(char(':'), alt((tag(" "), eof))).parse(input)
}

fn srun(input: &str) -> Parsed<'_, Tag<'_>> {
    delimited(opt((char('P'), digit1, space1)), rank, label_end)
        .map(Tag::Task)
        .parse(input)
}

/// `Apr 26 23:12:26 host unit[1]:`.
fn syslog(input: &str) -> Parsed<'_, Tag<'_>> {
    let (rest, time) = time::syslog(input)?;
    host_and_unit(rest, time, true)
}

/// A collector's time, which may be that of `journalctl -o short-iso`.
fn iso_time(input: &str) -> Parsed<'_, Tag<'_>> {
    let (rest, time) = time::iso(input)?;
    let journal = preceded(take_till(|c| c == ' '), |rest| {
        host_and_unit(rest, time, false)
    });
    alt((journal, value(Tag::Noise, opt(time::zone)))).parse(rest)
}

/// Only the kernel's time is the writer's own, and only the system's messages are surely about that host: a launcher's
/// unit relays the lines of all hosts, and a container has a name of its own.
fn host_and_unit(input: &str, time: Time, is_syslogs_time: bool) -> Parsed<'_, Tag<'_>> {
    let pid = terminated(opt((char('['), digit1, char(']'))), label_end);
    let (rest, (_, host, _, unit, pid)) =
        (char(' '), host_name, char(' '), host_name, pid).parse(input)?;
    // Behind another time, two words may be the message itself.
    if unit != "kernel" && pid.is_none() && !is_syslogs_time
        || level(host).is_ok()
        || stream(host).is_ok()
    {
        return Err(nom::Err::Error(()));
    }
    let is_system = ["kernel", "systemd", "slurmd", "slurmstepd", "nv", "kubelet"]
        .iter()
        .any(|name| unit.starts_with(name));
    Ok((
        rest,
        if is_system {
            Tag::Syslog((unit == "kernel").then_some(time), host)
        } else {
            Tag::Noise
        },
    ))
}

fn collector_time(input: &str) -> Parsed<'_, Tag<'_>> {
    let ctime = (take(3usize), char(' '), time::syslog, char(' '), digit1);
    value(
        Tag::Noise,
        alt((
            value((), ctime),
            value((), (time::clock, alt((space1, eof)))),
        )),
    )
    .parse(input)
}

/// What follows the time: CRI's `stderr F` and GitLab's `01E`.
fn stream(input: &str) -> Parsed<'_, Tag<'_>> {
    let cri = value((), (alt((tag("stdout "), tag("stderr "))), one_of("FP")));
    let gitlab = value((), (char('0'), one_of("0123456789"), one_of("OE")));
    value(
        Tag::Noise,
        (alt((cri, gitlab)), alt((tag(" "), tag("+"), eof))),
    )
    .parse(input)
}

/// pytest's `E   `, the `##[error]` of GitHub and Azure, and the BOM of a file that was appended to another.
fn test_runner(input: &str) -> Parsed<'_, Tag<'_>> {
    let pytest = value((), (char('E'), alt((tag("  "), eof))));
    value(
        Tag::Noise,
        alt((
            pytest,
            value((), (tag("##["), alpha1, char(']'))),
            value((), char('\u{feff}')),
        )),
    )
    .parse(input)
}

fn compose(input: &str) -> Parsed<'_, Tag<'_>> {
    let service = verify(host_name, |name: &str| {
        name.ends_with(|c: char| c.is_ascii_digit())
    });
    value(Tag::Noise, (service, space1, char('|'))).parse(input)
}

/// `HOST: `. Programs and exceptions start lines in the same way, so the name must look like a host's.
fn pdsh(input: &str) -> Parsed<'_, Tag<'_>> {
    let (rest, name) = terminated(host_name, label_end).parse(input)?;
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '_'));
    let is_program = [
        "python", "mlx", "nvme", "nvidia", "torch", "torchrun", "stdout", "stderr",
    ]
    .contains(&stem)
        || ["slurmstepd", "slurmd", "nvidia-nvswitch"]
            .iter()
            .any(|program| name.starts_with(program))
        || ["mlx4_", "mlx5_"]
            .iter()
            .any(|driver| name.starts_with(driver))
        || [".py", ".sh", ".so", "Error", "Exception", ".error"]
            .iter()
            .any(|ending| name.ends_with(ending))
        || name.contains(".so.");
    let numbered = name.contains(|c: char| c.is_ascii_digit())
        && name.starts_with(|c: char| c.is_ascii_alphabetic());
    let before_rank =
        rest.starts_with("[rank") && name.starts_with(|c: char| c.is_ascii_lowercase());
    if name.parse::<Ipv4Addr>().is_ok() || !is_program && (numbered || before_rank) {
        Ok((rest, Tag::Host(name)))
    } else {
        Err(nom::Err::Error(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> (Prefix<'_>, &str) {
        let mut prefix = Prefix::default();
        let body = prefix.read(line);
        (prefix, body)
    }

    #[test]
    fn prefixes_stack() {
        let (prefix, body) =
            read("2025-03-04T05:06:07.1Z stderr F  3: gpu-7: [default1]:[rank9]: KeyError: 'x'");
        assert_eq!(body, "KeyError: 'x'");
        assert_eq!(
            (prefix.task, prefix.host, prefix.local_rank, prefix.rank),
            (Some(3), Some("gpu-7"), Some(1), Some(9))
        );
        assert_eq!(prefix.time, None);
    }

    #[test]
    fn each_launcher_names_its_own_thing() {
        assert_eq!(read("[1,26]<stdout>:x").0.task, Some(26));
        assert_eq!(read("[1,2][node-a:77]<stderr>: x").0.task, Some(2));
        assert_eq!(
            read("[pod/job-worker-0/main] x").0.source,
            Some("job-worker-0")
        );
        let node = Prefix {
            source: Some("10.0.0.2"),
            ..Prefix::default()
        };
        assert_eq!(
            read("(worker1, rank=1, pid=77, ip=10.0.0.2) x"),
            (node, "x")
        );
        assert_eq!(
            read("Apr 26 23:12:26 gpu-3 kernel: NVRM: Xid").0.host,
            Some("gpu-3")
        );
        let ray = read("(Worker pid=12, ip=10.0.0.2) x").0;
        assert_eq!((ray.pid, ray.host), (Some(12), Some("10.0.0.2")));
        assert_eq!(read("(VllmWorker rank=3 pid=8) x").0.engine_rank, Some(3));
        let doubled = read("[rank1]:[rank9]: x").0;
        assert_eq!((doubled.local_rank, doubled.rank), (Some(1), Some(9)));
        assert_eq!(
            read("(VllmWorker pid=8) ERROR 06-16 02:08:15 [utils.py:238] OSError: x").1,
            "OSError: x"
        );
    }

    #[test]
    fn a_collector_names_neither_host_nor_rank() {
        for front in [
            "Mar 04 05:06:07 login1 train.sh[4242]: ",
            "Mar  4 05:06:07 login1 trainer: ",
            "2025-03-04T05:06:07.123456Z 01E ",
            "\u{feff}2025-03-04T05:06:07.1234567Z ##[error]",
            "[2025-03-04T05:06:07.123Z] [gpu-2] ",
            "E       ",
        ] {
            assert_eq!(
                read(&format!("{front}KeyError: 'x'")),
                (Prefix::default(), "KeyError: 'x'"),
                "{front}"
            );
        }
        assert_eq!(
            read("2025-03-04T05:06:07.123456Z 01E kernel: NVRM: Xid")
                .0
                .host,
            None
        );
    }

    #[test]
    fn programs_and_exceptions_are_not_hosts() {
        for line in [
            "srun: error: x",
            "slurmstepd-gpu016: error: x",
            "urllib3.exceptions.HTTPError: x",
            "run2.sh: x",
        ] {
            assert_eq!(read(line), (Prefix::default(), line));
        }
    }
}
