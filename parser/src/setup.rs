//! Lines that say what a job runs on, beyond those that are [`crate::nccl::Event`]s.

mod settings;

use std::hash::{Hash, Hasher};

use nom::{bytes::complete::take_while1, character::complete::u32, number::complete::double};

pub use self::settings::settings;
use crate::{
    Message, Shape,
    grammar::{after, around, field, start},
};

/// A message of NCCL's that has [`details`] holds one of these.
pub const NCCL_CLUES: &[&str] = &[
    "cudaDriverVersion",
    "CCL version",
    "NET/OFI ",
    "Loaded net plugin",
    "uner plugin",
    "TUNER/Plugin: Using",
    "NVLS multicast",
    " MNNVL ",
    "+ NVL[",
    "+ XGMI[",
    "Init timings",
];

/// Any other message that has [`details`] or [`settings`] holds one of these.
pub const ANCHORS: &[&str] = &[
    "CCL_",
    "export ",
    "FI_PROVIDER=",
    " nccl-library=",
    "orch 1.",
    "orch 2.",
    "orch version",
    "orch Version",
    "Driver Version: ",
    "Nvidia driver version",
    "ROCm version",
    "DeepSpeed info: version=",
    "transformers 4.",
    "transformers 5.",
    "LLM engine (v",
    "vLLM API server version",
    "GPU 0: NVIDIA",
    "|   0  NVIDIA",
];

/// One thing that a line says of the job's software or hardware.
#[derive(Clone, Debug, PartialEq)]
pub enum Detail<'a> {
    /// A name such as `CUDA` or `PyTorch`, and its version.
    Version(&'static str, String),
    /// The name and version of the package that provides the network.
    Plugin(&'a str),
    /// The name under which NCCL loaded a network plugin. The plugin's own word says more.
    LoadedPlugin(&'a str),
    /// Libfabric's provider, such as `efa`, and how many NICs it found.
    Provider(&'a str, Option<u32>),
    /// A tuner plugin's name.
    Tuner(&'a str),
    /// Whether NVLink SHARP is available.
    Nvls(bool),
    /// What joins the GPUs: `NVLink`, `multi-node NVLink` or `XGMI`.
    GpuLink(&'static str),
    /// A GPU's model.
    Gpu(&'a str),
    /// How long one communicator took to start.
    InitSeconds(f64),
}

impl Hash for Detail<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Version(name, version) => (name, version).hash(state),
            Self::Plugin(name) | Self::LoadedPlugin(name) | Self::Tuner(name) | Self::Gpu(name) => {
                name.hash(state)
            }
            Self::Provider(name, nics) => (name, nics).hash(state),
            Self::Nvls(is_there) => is_there.hash(state),
            Self::GpuLink(name) => name.hash(state),
            Self::InitSeconds(seconds) => seconds.to_bits().hash(state),
        }
    }
}

/// What `message` says of the job's software or hardware.
pub fn details<'a>(message: &Message<'a>) -> Vec<Detail<'a>> {
    match &message.shape {
        Shape::Nccl(line) => of_nccl(line.message).into_iter().collect(),
        Shape::Other => of_program(message.body),
        _ => Vec::new(),
    }
}

fn of_nccl(text: &str) -> Option<Detail<'_>> {
    let (first, rest) = text.split_once(' ')?;
    match first {
        "cudaDriverVersion" => {
            let number = rest
                .parse::<u32>()
                .ok()
                .filter(|n| (1000..100_000).contains(n))?;
            let version = format!("{}.{}", number / 1000, number % 1000 / 10);
            Some(Detail::Version("CUDA driver", version))
        }
        "NCCL" | "RCCL" => {
            version_after(rest, "+cuda", "CUDA").or(version_after(rest, "+hip", "HIP"))
        }
        "NET/OFI" => of_libfabric_plugin(rest),
        "NET/Plugin:" => {
            let (name, _) = around(rest.strip_prefix("Loaded net plugin ")?, " (v")?;
            Some(Detail::LoadedPlugin(name))
        }
        "Using" | "TUNER/Plugin:" => {
            let rest = rest.strip_prefix("Using ").unwrap_or(rest);
            let named = rest
                .strip_prefix("tuner plugin")
                .or(around(rest, " (v").map(|it| it.0));
            let name = named?.trim_matches([':', ' ', '\'']);
            (!name.is_empty()).then_some(Detail::Tuner(name))
        }
        "NVLS" => match rest.strip_prefix("multicast support is ")? {
            state if state.starts_with("available") => Some(Detail::Nvls(true)),
            state => state
                .starts_with("not available")
                .then_some(Detail::Nvls(false)),
        },
        "comm" => {
            (field(rest, " MNNVL ", u32)? == 1).then_some(Detail::GpuLink("multi-node NVLink"))
        }
        "+" if rest.starts_with("NVL[") => Some(Detail::GpuLink("NVLink")),
        "+" if rest.starts_with("XGMI[") => Some(Detail::GpuLink("XGMI")),
        "Init" => field(rest.strip_prefix("timings")?, " total ", double)
            .filter(|seconds| (0.0..1e6).contains(seconds))
            .map(Detail::InitSeconds),
        _ => None,
    }
}

fn of_libfabric_plugin(text: &str) -> Option<Detail<'_>> {
    let package = text
        .strip_prefix("Using ")
        .or(text.strip_prefix("Initializing "));
    let is_package = |package: &&str| {
        let name = package
            .split_once(' ')
            .filter(|(_, version)| !version.contains(' '));
        name.is_some_and(|(name, _)| name.starts_with("aws-ofi-"))
    };
    let provider = || {
        let rest = after(text.strip_prefix("Selected ")?, "rovider is ")?;
        Some(Detail::Provider(
            rest.split([' ', ',']).next()?,
            field(rest, "(found ", u32),
        ))
    };
    package
        .filter(is_package)
        .map(Detail::Plugin)
        .or_else(|| version_after(text, "Using Libfabric version ", "Libfabric"))
        .or_else(provider)
}

/// What stands before a version, and whose it is.
const VERSIONS: [(&str, &str); 11] = [
    ("Driver Version", "driver"),
    ("Nvidia driver version", "driver"),
    ("ROCm version", "ROCm"),
    ("DeepSpeed info: version", "DeepSpeed"),
    ("LLM engine (v", "vLLM"),
    ("vLLM API server version", "vLLM"),
    ("orch version", "PyTorch"),
    ("orch Version", "PyTorch"),
    ("torch ", "PyTorch"),
    ("Torch ", "PyTorch"),
    ("transformers ", "Transformers"),
];

fn of_program(body: &str) -> Vec<Detail<'_>> {
    let stated = VERSIONS
        .iter()
        .filter(|(marker, _)| around(body, marker).is_some_and(is_stated))
        .filter_map(|(marker, name)| version_after(body, marker, name));
    let library = field(body, " nccl-library=", u32).map(|code| {
        let version = format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100);
        Detail::Version("NCCL", version)
    });
    let listed = body
        .strip_prefix("GPU 0: ")
        .map(|rest| rest.split(" (").next());
    let in_table = body.strip_prefix("0  ").map(|rest| rest.split("  ").next());
    let gpu = listed
        .or(in_table)
        .flatten()
        .filter(|name| name.starts_with("NVIDIA "));
    stated.chain(library).chain(gpu.map(Detail::Gpu)).collect()
}

/// Whether the text around a name gives its own version, unlike "removed in torch 2.1" or "torch 2.4 or later".
fn is_stated((before, behind): (&str, &str)) -> bool {
    const BEFORE: [&str; 20] = [
        "in", "since", "from", "before", "after", "than", "to", "for", "of", "with", "until", "on",
        "requires", "require", "needs", "install", "supports", "least", "and", "or",
    ];
    const BEHIND: [&str; 7] = ["or", "and", "will", "is", "has", "does", "introduced"];
    let is_among = |word: Option<&str>, words: &[&str]| {
        word.is_some_and(|word| words.iter().any(|known| word.eq_ignore_ascii_case(known)))
    };
    // The last piece is the start of the name, or empty.
    !is_among(before.rsplit(' ').nth(1), &BEFORE)
        && !is_among(behind.split_whitespace().nth(1), &BEHIND)
}

fn version_after<'a>(text: &str, marker: &str, name: &'static str) -> Option<Detail<'a>> {
    let rest = after(text, marker)?.trim_start_matches([' ', ':', '=']);
    let is_part = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '+');
    let version = start(rest, take_while1(is_part))?.trim_end_matches('.');
    let is_version = version.starts_with(|c: char| c.is_ascii_digit()) && version.contains('.');
    is_version.then(|| Detail::Version(name, version.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages;

    fn read(line: &str) -> Vec<Detail<'_>> {
        messages(line)
            .flat_map(|message| details(&message))
            .collect()
    }

    fn version(name: &'static str, version: &str) -> Detail<'static> {
        Detail::Version(name, version.into())
    }

    #[test]
    fn nccl_and_its_plugins_say_what_they_are() {
        for (message, detail) in [
            ("cudaDriverVersion 12040", version("CUDA driver", "12.4")),
            ("NCCL version 2.21.5+cuda12.4", version("CUDA", "12.4")),
            (
                "NET/OFI Initializing aws-ofi-nccl 1.9.2-aws",
                Detail::Plugin("aws-ofi-nccl 1.9.2-aws"),
            ),
            (
                "NET/OFI Using Libfabric version 1.21",
                version("Libfabric", "1.21"),
            ),
            (
                "NET/OFI Selected provider is efa, fabric is efa (found 4 nics)",
                Detail::Provider("efa", Some(4)),
            ),
            (
                "NET/Plugin: Loaded net plugin AWS Libfabric (v6)",
                Detail::LoadedPlugin("AWS Libfabric"),
            ),
            (
                "Using tuner plugin: 'ofi_tuner'",
                Detail::Tuner("ofi_tuner"),
            ),
            (
                "TUNER/Plugin: Using ofi_tuner (v3)",
                Detail::Tuner("ofi_tuner"),
            ),
            (
                "NVLS multicast support is not available on dev 1",
                Detail::Nvls(false),
            ),
            ("        + NVL[370.8] - NVS/0", Detail::GpuLink("NVLink")),
            (
                "Init timings: rank 1 nranks 16 total 3.38 (kernels 0.24)",
                Detail::InitSeconds(3.38),
            ),
        ] {
            assert_eq!(read(&format!("a:1:1 [0] NCCL INFO {message}")), [detail]);
            assert!(
                NCCL_CLUES.iter().any(|clue| message.contains(clue)),
                "{message}"
            );
        }
        assert_eq!(
            read("a:1:1 [0] NCCL INFO TUNER/Plugin: Using internal tuner plugin."),
            []
        );
    }

    #[test]
    fn programs_state_versions_and_warnings_only_mention_them() {
        for (line, detail) in [
            (
                "[rank 0] torch 2.8.0+cu128 on gpu-1, world size 4",
                version("PyTorch", "2.8.0+cu128"),
            ),
            (
                "train: rank 0 of 4 on ash, torch 2.14.1",
                version("PyTorch", "2.14.1"),
            ),
            ("torch version       : 2.4.1", version("PyTorch", "2.4.1")),
            (
                "| NVIDIA-SMI 535.129.03   Driver Version: 535.129.03   CUDA Version: 12.2 |",
                version("driver", "535.129.03"),
            ),
            (
                "Initializing a V1 LLM engine (v0.8.5) with config: a in b",
                version("vLLM", "0.8.5"),
            ),
            (
                "# nccl-tests version 2.17.6 nccl-headers=22807 nccl-library=22807",
                version("NCCL", "2.28.7"),
            ),
            (
                "|   0  NVIDIA H100 80GB HBM3          On  |",
                Detail::Gpu("NVIDIA H100 80GB HBM3"),
            ),
        ] {
            assert_eq!(read(line), [detail]);
            assert!(ANCHORS.iter().any(|anchor| line.contains(anchor)), "{line}");
        }
        for line in [
            "This will be removed in PyTorch 2.6.",
            "sparse_attn requires a torch version >= 1.5 but detected 2.4",
            "please install torch 2.4 or later",
            "In PyTorch 2.6, we changed the default",
        ] {
            assert_eq!(read(line), [], "{line}");
        }
    }
}
