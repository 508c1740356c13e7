//! The lines of nccl-tests and rccl-tests, whose columns differ from release to release.

use itertools::Itertools;
use nom::{
    bytes::complete::tag,
    character::complete::{digit1, space0, u64},
    combinator::{opt, rest},
    number::complete::double,
    sequence::preceded,
};

use crate::grammar::{after, field, host_name, padding, rank, start, word};

/// Every line that [`Line::parse`] takes holds one of these, or of [`ROW_ANCHORS`].
pub const ANCHORS: &[&str] = &[
    "Collective test starting",
    " minBytes ",
    " Pid ",
    "Avg bus bandwidth",
];

/// Every row holds one of these.
pub const ROW_ANCHORS: &[&str] = &[
    "   float    ",
    "  double    ",
    "    half    ",
    "bfloat16    ",
    "    int8    ",
    "   uint8    ",
    "   int32    ",
    "  uint32    ",
    "   int64    ",
    "  uint64    ",
    "  f8e4m3    ",
    "  f8e5m2    ",
    "fp8_e4m3    ",
    "fp8_e5m2    ",
    // A paste may have lost its padding.
    " float sum -1 ",
    " float none ",
];

/// One line of a benchmark's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line<'a> {
    /// The program's name, such as `all_reduce_perf`. Releases before 2025 leave it out.
    Starting(&'a str),
    /// The first line that every release prints.
    Parameters {
        /// The smallest size to be measured.
        min_bytes: u64,
        /// No size is larger.
        max_bytes: u64,
    },
    /// One rank of the list under `Using devices`.
    Device {
        /// Global.
        rank: u32,
        /// Where it runs.
        host: &'a str,
        /// The GPU's name, or nothing.
        model: &'a str,
    },
    /// One size.
    Row {
        /// The size.
        bytes: u64,
        /// In GB/s: the better of out-of-place and in-place.
        bus_bandwidth: f64,
    },
    /// The last line of a run, with the average over all sizes in GB/s.
    Summary(f64),
}

impl<'a> Line<'a> {
    /// Whether a message starts as a row does, or is one of the other lines. It is quicker than to read a row.
    pub fn fits(body: &'a str) -> bool {
        columns(body).is_some() || Self::parse(body).is_some()
    }

    /// Reads a message without its prefixes.
    pub fn parse(body: &'a str) -> Option<Self> {
        let Some(comment) = body.strip_prefix('#') else {
            return row(body);
        };
        let comment = comment.trim_start();
        match start(comment, word)? {
            "Collective" => field(comment, "test starting: ", host_name).map(Self::Starting),
            "nThread" | "nThreads" | "nGpus" => Some(Self::Parameters {
                min_bytes: field(comment, " minBytes ", u64)?,
                max_bytes: field(comment, " maxBytes ", u64)?,
            }),
            "Rank" => device(comment),
            "Avg" => field(comment, "bus bandwidth", (space0, tag(":"), space0, double))
                .map(|(.., average)| average)
                .filter(|average| is_bandwidth(*average))
                .map(Self::Summary),
            _ => None,
        }
    }
}

/// No link comes near this, so sums and ratios of what passes stay finite.
fn is_bandwidth(value: f64) -> bool {
    (0.0..1e6).contains(&value)
}

fn device(comment: &str) -> Option<Line<'_>> {
    let group = opt((tag("Group"), padding, digit1, padding));
    let before_host = (
        padding,
        group,
        tag("Pid"),
        padding,
        digit1,
        tag(" on"),
        padding,
    );
    let fields = (
        preceded((tag("Rank"), padding), rank),
        preceded(before_host, host_name),
        rest,
    );
    let (rank, host, rest) = start(comment, fields)?;
    let model = after(rest, "] ").unwrap_or_default().trim();
    Some(Line::Device { rank, host, model })
}

/// The size, and the columns that follow its count and type.
fn columns(body: &str) -> Option<(u64, &str)> {
    let is_type = |name: &&str| {
        let kinds = [
            "float", "double", "half", "bfloat", "int", "uint", "f8", "fp8",
        ];
        kinds.iter().any(|kind| name.starts_with(kind))
    };
    let (bytes, .., datatype, columns) = start(body, (u64, padding, u64, padding, word, rest))?;
    is_type(&datatype).then_some((bytes, columns))
}

/// The columns vary, but `busbw` is always the second of two decimal fractions that stand before the count of wrong values.
fn row(body: &str) -> Option<Line<'_>> {
    let (bytes, columns) = columns(body)?;
    let fraction = |column: &str| {
        let is_plain =
            column.bytes().any(|byte| byte == b'.') && column.bytes().all(|byte| byte != b'e');
        let value = is_plain.then(|| column.parse().ok())??;
        is_bandwidth(value).then_some(value)
    };
    let columns = columns.split_ascii_whitespace().map(fraction);
    let bus_bandwidths = columns.tuple_windows().filter_map(|three| match three {
        // No collective moves a byte more than twice.
        (Some(algorithm), Some(bus), None) if bus <= 2.05 * algorithm + 0.02 => Some(bus),
        _ => None,
    });
    let bus_bandwidth = bus_bandwidths.reduce(f64::max)?;
    Some(Line::Row {
        bytes,
        bus_bandwidth,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_every_layout_give_the_better_bus_bandwidth() {
        for (row, expected) in [
            (
                "1024  256     float     sum      -1    24.44    4.00    7.00      0    19.46    4.10    7.20      0",
                7.2,
            ),
            (
                "1024  256    double    none      -1  1.8e+07    0.98    0.98       0  1.7e+07    1.01    1.01    N/A",
                1.01,
            ),
            (
                "1024  256     float     sum   156626   13.71   12.00  2e-07   159659   13.45   11.77  2e-07",
                12.0,
            ),
            (
                "1024  256   float    25.3    8.00    7.00  0e+00    25.1    8.10    7.10  0e+00",
                7.1,
            ),
            (
                "1024  256  bfloat16    none       0    25.3    8.00    8.00      0",
                8.0,
            ),
            (
                "1024  256  half  sum  -1  25.3  8.00  9.00  0  24.0  26.0  26.0  1.5  25.1  8.10  9.10  0  24.0  26.0  26.0  1.5",
                9.1,
            ),
            (
                "1024  256  half  sum  -1  25.3  8.00  9.00  1.2e+07  25.1  8.10  9.10  0  2026-01-02 03:04:05",
                9.1,
            ),
        ] {
            let bus_bandwidth = expected;
            assert_eq!(
                Line::parse(row),
                Some(Line::Row {
                    bytes: 1024,
                    bus_bandwidth
                }),
                "{row}"
            );
        }
        assert_eq!(Line::parse("1024  256  float  sum  -1"), None);
        assert_eq!(Line::parse("12 256 steps 1.5 1.5 done"), None);
    }

    #[test]
    fn devices_are_read_with_and_without_a_group() {
        for line in [
            "#  Rank 12 Group  0 Pid  94064 on      gpu-7 device  0 [0000:06:00] AMD Instinct MI300X",
            "#   Rank 12 Pid 94064 on gpu-7 device  0 [0x06] AMD Instinct MI300X",
        ] {
            let device = Line::Device {
                rank: 12,
                host: "gpu-7",
                model: "AMD Instinct MI300X",
            };
            assert_eq!(Line::parse(line), Some(device));
        }
        assert_eq!(
            Line::parse("# Avg bus bandwidth    : 12.6 "),
            Some(Line::Summary(12.6))
        );
        assert_eq!(Line::parse("# Avg bus bandwidth    : inf"), None);
    }
}
