//! The report as JSON, and the schema that describes it.

use std::fmt::Write;

use itertools::Itertools;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Serialize;

use crate::{
    Report,
    inert::{DIRECTIVES, is_hidden},
};

/// What nccl-triage found in the logs of one job. Later releases may add fields without changing `schema`.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "nccl-triage report")]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    /// The hosts to keep the next run off, as `sbatch --exclude` takes them. Null unless the action is `exclude-hosts`.
    exclude_hosts: Option<String>,
}

/// The report with `exclude_hosts` added, escaped so that no terminal or CI runner obeys any of it.
pub fn render(report: &Report) -> serde_json::Result<String> {
    inert(&Document {
        report,
        exclude_hosts: report.hosts_to_exclude(),
    })
}

/// Whatever a terminal or CI would act on is written as an escape, so a JSON parser still reads the exact text.
pub fn inert(value: &impl Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string_pretty(value)?;
    let mut escaped = String::with_capacity(json.len() + 1);
    let mut copied = 0;
    let may_act = |byte: u8| {
        !matches!(byte, b' '..=b'~' | b'\n') || DIRECTIVES.iter().any(|it| it.as_bytes()[0] == byte)
    };
    let starts = json.bytes().positions(may_act);
    for (at, c) in starts.filter_map(|at| Some((at, json.get(at..)?.chars().next()?))) {
        if is_hidden(c)
            || DIRECTIVES
                .iter()
                .any(|directive| json[at..].starts_with(directive))
        {
            let _ = write!(escaped, "{}\\u{:04x}", &json[copied..at], u32::from(c));
            copied = at + c.len_utf8();
        }
    }
    escaped += &json[copied..];
    Ok(escaped + "\n")
}

/// The text of `docs/report.schema.json`.
pub fn schema() -> String {
    let schema = SchemaSettings::draft2020_12()
        .for_serialize()
        .into_generator()
        .into_root_schema_for::<Document>();
    serde_json::to_string_pretty(&schema).expect("a schema is JSON") + "\n"
}
