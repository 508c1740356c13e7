//! The prefixes of inference servers, of Ray, and of the libraries that move their caches.

use nom::{
    Parser,
    branch::alt,
    bytes::complete::{tag, take_till, take_until, take_while1},
    character::complete::{alpha1, char, digit1, one_of, space0, space1, u16, u32},
    combinator::{opt, peek, value, verify},
    multi::fold_many0,
    sequence::{delimited, preceded, terminated},
};

use super::{Tag, level};
use crate::{
    grammar::{Parsed, field, host_name, rank, token},
    time::{self, Time},
};

/// How vLLM's own processes start their names. Ray names a process after its actor's class.
const VLLM_PROCESSES: [&str; 5] = [
    "APIServer",
    "ApiServer_",
    "EngineCore",
    "Worker_",
    "VllmWorker",
];

/// Where a process stands among an inference engine's parallel groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Seat {
    /// One that drives a GPU.
    Worker {
        /// Its data parallel rank, if the replicas are of one process group.
        replica: Option<u16>,
        /// Its pipeline parallel rank.
        stage: u16,
        /// Its tensor parallel rank.
        shard: u16,
    },
    /// The process that leads one replica's workers.
    Core {
        /// Its data parallel rank.
        replica: u16,
    },
}

/// A process of an inference engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Worker {
    pub(super) pid: Option<u32>,
    /// Its rank in the engine's process group, if the prefix leaves no doubt.
    pub(super) rank: Option<u32>,
    pub(super) seat: Option<Seat>,
    pub(super) time: Option<Time>,
    pub(super) is_mild: bool,
}

/// Ray's `(Actor pid=123, ip=10.0.0.2)` and vLLM's `(Worker_PP0_TP3 pid=123)`. An actor's name may hold parentheses.
pub(super) fn process(input: &str) -> Parsed<'_, Tag<'_>> {
    let is_one_name = |name: &str| {
        let name = name.trim_end();
        name.matches('(').count() == name.matches(')').count() && !name.contains(") ")
    };
    let name = verify(take_until("pid="), is_one_name);
    let (rest, (name, details)) =
        delimited(char('('), (name, take_till(|c| c == ')')), char(')')).parse(input)?;
    let pid = field(details, "pid=", u32);
    let stated_rank = field(name, " rank=", rank);
    let tag = match VLLM_PROCESSES.iter().any(|start| name.starts_with(start)) {
        true => Tag::Worker(Worker {
            pid,
            rank: stated_rank,
            seat: vllm_seat(name),
            ..Worker::default()
        }),
        false => Tag::Actor(
            pid,
            field(details, "ip=", host_name),
            stated_rank.or_else(|| field(details, " rank=", rank)),
        ),
    };
    Ok((rest, tag))
}

/// A name leaves out the groups of one rank. The size of a context parallel group is not logged.
fn vllm_seat(name: &str) -> Option<Seat> {
    let index = |group| field(name, group, u16);
    let (replica, stage, shard) = (index("_DP"), index("_PP"), index("TP"));
    if name.starts_with("EngineCore") {
        return replica.map(|replica| Seat::Core { replica });
    }
    let is_first = |index: Option<u16>| index.is_none_or(|index| index == 0);
    let is_placed = match index("_PCP") {
        None => replica.or(stage).or(shard).is_some(),
        context => [context, replica, stage].into_iter().all(is_first),
    };
    (is_placed && !name.starts_with("ApiServer")).then(|| Seat::Worker {
        replica,
        stage: stage.unwrap_or(0),
        shard: shard.unwrap_or(0),
    })
}

/// `(raylet)` and `(raylet, ip=10.0.0.2)`.
pub(super) fn raylet(input: &str) -> Parsed<'_, Tag<'_>> {
    delimited(
        tag("(raylet"),
        opt(preceded(tag(", ip="), host_name)),
        char(')'),
    )
    .map(|address| Tag::Actor(None, address, None))
    .parse(input)
}

/// `ERROR 07-31 10:00:00 [file.py:12]`, whose opening bracket older versions leave out.
pub(super) fn vllm(input: &str) -> Parsed<'_, Tag<'_>> {
    terminated(
        level,
        (
            space1,
            digit1,
            char('-'),
            digit1,
            char(' '),
            time::clock,
            char(' '),
            token,
        ),
    )
    .map(Tag::Level)
    .parse(input)
}

/// `[2026-03-04 05:06:07 DP1 PP0 TP3 EP3 PID77]`. Replicas share one process group, or each counts from 0.
pub(super) fn sglang(input: &str) -> Parsed<'_, Tag<'_>> {
    let label = preceded(
        char(' '),
        (
            take_while1(|c: char| c.is_ascii_uppercase() || c == '_'),
            u32,
        ),
    );
    let note = |(mut pid, mut stage, mut shard), (name, number)| {
        match name {
            "PID" => pid = Some(number),
            "PP" => stage = u16::try_from(number).ok(),
            "TP" => shard = u16::try_from(number).ok(),
            _ => {}
        }
        (pid, stage, shard)
    };
    let stamp = terminated(time::spaced_iso, peek(char(' ')));
    delimited(
        char('['),
        (stamp, fold_many0(label, Default::default, note)),
        char(']'),
    )
    .map(|(time, (pid, stage, shard))| {
        let seat = Seat::Worker {
            replica: None,
            stage: stage.unwrap_or(0),
            shard: shard.unwrap_or(0),
        };
        Tag::Worker(Worker {
            pid,
            seat: stage.or(shard).and(Some(seat)),
            time: Some(time),
            ..Worker::default()
        })
    })
    .parse(input)
}

/// `[TRT-LLM] [RANK 3] [W]`, whose rank is MPI's.
pub(super) fn tensorrt_llm(input: &str) -> Parsed<'_, Tag<'_>> {
    let mpi_rank = delimited(alt((tag("[RANK "), tag("[MPI_Rank "))), rank, tag("] "));
    let severity = delimited(char('['), one_of("FEWIVD"), char(']'));
    preceded(
        alt((tag("[TRT-LLM] "), tag("[TRT] "))),
        (opt(mpi_rank), severity),
    )
    .map(|(rank, severity)| {
        Tag::Worker(Worker {
            rank,
            is_mild: !"FE".contains(severity),
            ..Worker::default()
        })
    })
    .parse(input)
}

/// `WARN dynamo_runtime::etcd: ` and `ERROR core.run_engine_core: `, which follow Dynamo's time.
pub(super) fn dynamo(input: &str) -> Parsed<'_, Tag<'_>> {
    let name = || take_while1(|c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    let more_names = fold_many0(
        (alt((tag("::"), tag("."))), name()),
        || 0,
        |count, _| count + 1,
    );
    let target = (name(), verify(more_names, |count| *count > 0));
    terminated(alt((level, tag("WARN"))), (char(' '), target, tag(": ")))
        .map(Tag::Level)
        .parse(input)
}

/// `WARNING:2026-03-04 05:06:07,123:`
pub(super) fn verl(input: &str) -> Parsed<'_, Tag<'_>> {
    terminated(level, (char(':'), time::iso, char(':')))
        .map(Tag::Level)
        .parse(input)
}

/// `[host:77  :0]  ib_md.c:293  UCX  WARN`, which follows UCX's time.
pub(super) fn ucx(input: &str) -> Parsed<'_, Tag<'_>> {
    let writer = (
        host_name,
        char(':'),
        digit1,
        space0,
        char(':'),
        take_until("]"),
    );
    let place = (
        space1,
        host_name,
        char(':'),
        digit1,
        space1,
        tag("UCX"),
        space1,
    );
    let (rest, severity) = preceded((char('['), writer, char(']'), place), alpha1).parse(input)?;
    let severity = if severity == "FATAL" {
        "CRITICAL"
    } else {
        severity
    };
    Ok((rest, Tag::Level(severity)))
}

/// The glog header of a C++ library, such as Mooncake's `W20260304 05:06:07.123456 77 topology.cpp:55]`.
pub(super) fn library(input: &str) -> Parsed<'_, Tag<'_>> {
    let severity = alt((value("ERROR", one_of("EF")), value("WARNING", one_of("IW"))));
    let file = verify(host_name, |file: &str| file.ends_with(".cpp"));
    let header = (
        digit1,
        char(' '),
        time::clock,
        space1,
        digit1,
        char(' '),
        file,
        char(':'),
        digit1,
        char(']'),
    );
    terminated(severity, header).map(Tag::Level).parse(input)
}

#[cfg(test)]
mod tests {
    use crate::{Prefix, Seat};

    fn read(front: &str) -> (Option<Seat>, Option<u32>, bool) {
        let (line, mut prefix) = (format!("{front} KeyError: 'x'"), Prefix::default());
        assert_eq!(prefix.read(&line), "KeyError: 'x'", "{front}");
        assert_eq!(prefix.agent, None, "{front}");
        (prefix.seat, prefix.pid, prefix.mild)
    }

    #[test]
    fn a_worker_has_a_seat_only_where_its_engine_is_the_job() {
        let at = |replica, stage, shard| {
            Some(Seat::Worker {
                replica,
                stage,
                shard,
            })
        };
        for (front, seat, pid) in [
            ("(Worker_TP3_EP3 pid=8)", at(None, 0, 3), Some(8)),
            (
                "(Worker pid=8) (Worker_PP0_TP3 pid=8)",
                at(None, 0, 3),
                Some(8),
            ),
            ("(Worker_PP1 pid=8)", at(None, 1, 0), Some(8)),
            ("(Worker_PP1_PCP0_TP3 pid=8)", None, Some(8)),
            ("(Worker_DP1_TP0_EP4 pid=8)", at(Some(1), 0, 0), Some(8)),
            (
                "(EngineCore_DP2 pid=8)",
                Some(Seat::Core { replica: 2 }),
                Some(8),
            ),
            (
                "(EngineCore_DP2 pid=5) (RayWorkerWrapper pid=8)",
                None,
                Some(8),
            ),
            (
                "(vLLMHttpServer pid=5, ip=10.0.0.2) (Worker_TP3 pid=8)",
                None,
                Some(8),
            ),
            ("(MapWorker(MapBatches(infer)) pid=8)", None, Some(8)),
            ("(raylet) (pid=8)", None, Some(8)),
            (
                "[2026-03-04 05:06:07 DP1 ATTN_CP0 TP3 EP3 PID8]",
                at(None, 0, 3),
                Some(8),
            ),
            ("[2026-03-04 05:06:07.120 PP1 TP3]", at(None, 1, 3), None),
            (
                "(WorkerDict pid=8) [2026-03-04 05:06:07 TP0]",
                None,
                Some(8),
            ),
        ] {
            assert_eq!(read(front), (seat, pid, false), "{front}");
        }
    }

    #[test]
    fn tensorrt_llm_states_its_rank() {
        let mut prefix = Prefix::default();
        prefix.read("[03/04/2026-05:06:07] [TRT-LLM] [RANK 3] [E] x");
        assert_eq!(prefix.engine_rank, Some(3));
    }

    #[test]
    fn each_logger_has_its_levels() {
        for (mild, error) in [
            ("[TRT-LLM] [W]", "[TRT-LLM] [E]"),
            (
                "2026-03-04T05:06:07.1Z  WARN dynamo_runtime::etcd:",
                "2026-03-04T05:06:07.1Z ERROR core.run:",
            ),
            (
                "WARNING:2026-03-04 05:06:07,123:",
                "ERROR:2026-03-04 05:06:07,123:",
            ),
            (
                "[1778580000.1] [a:7  :0]  sock.c:9  UCX  DIAG ",
                "[1778580000.1] [a:7  :0]  sock.c:9  UCX  ERROR",
            ),
            (
                "W20260304 05:06:07.123456 77 topology.cpp:55]",
                "E0304 05:06:07.123456    77 ucx_utils.cpp:55]",
            ),
        ] {
            assert!(read(mild).2 && !read(error).2, "{mild}");
        }
    }
}
