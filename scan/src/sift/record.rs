//! The records in which collectors store each line of a log.

use std::{borrow::Cow, sync::LazyLock};

use regex::bytes::Regex;
use serde_json::{Map, Value};
use triage_parser::Prefix;

/// Of the prefixes, which are copied for each line of the text.
const MAX_FRONT: usize = 128;

/// JSON's escapes can hide a wording from a search, so lines with these are always unwrapped.
pub(crate) const ANCHORS: &[&str] =
    &["\"log\":", "\"message\":\"", "\"message\": ", "\"MESSAGE\"", "\"textPayload\"", "File \\\""];

/// Docker and Fluent Bit, CloudWatch and most loggers, journald, Google Cloud, Loki, OpenTelemetry, Splunk and others.
const TEXT_KEYS: &[&str] = &[
    "log",
    "message",
    "MESSAGE",
    "textPayload",
    "jsonPayload",
    "line",
    "body",
    "Body",
    "msg",
    "text",
    "_raw",
    "@message",
    "short_message",
    "content",
    "Output",
];

/// Its `[Step 2/3]` would pass for the job's progress if it stayed like other prefixes.
static TEAMCITY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)^\[[\d:]{8}\][ iWEF]:\t+( ?\[Step \d+/\d+\] ?)?").expect("the pattern is valid")
});

/// The text that a record holds, which may have several lines, or else `raw`.
pub(crate) fn unwrapped(raw: &[u8]) -> Cow<'_, [u8]> {
    if raw.get(11..13) == Some(b":\t")
        && let Some(front) = TEAMCITY.find(raw)
    {
        return raw[front.end()..].into();
    }
    let line = raw.trim_ascii();
    let line = line.strip_suffix(b",").unwrap_or(line);
    let text = match line {
        [.., b'}'] => behind_prefixes(line),
        // One member of an indented record, as cloud command lines print them.
        [b'"', .., b'"'] => serde_json::from_slice(&[b"{", line, b"}"].concat()).ok().and_then(text),
        _ => None,
    };
    text.map_or(raw.into(), Cow::Owned)
}

/// Each line of the text gets the prefixes of its record. Fluentd writes a time and a tag there, and ends them in a tab.
fn behind_prefixes(line: &[u8]) -> Option<Vec<u8>> {
    let (front, record) = line.split_at(memchr::memchr(b'{', line)?);
    let is_known = || str::from_utf8(front).is_ok_and(|front| Prefix::default().read(front).is_empty());
    let front = if front.ends_with(b"\t") && !is_known() {
        b""
    } else {
        (front.len() <= MAX_FRONT && is_known()).then_some(front)?
    };
    let text = text(serde_json::from_slice(record).ok()?)?;
    Some(text.split_inclusive(|byte| *byte == b'\n').flat_map(|line| [front, line]).collect::<Vec<_>>().concat())
}

fn text(mut record: Map<String, Value>) -> Option<Vec<u8>> {
    let mut text = TEXT_KEYS.iter().find_map(|key| match record.remove(*key)? {
        Value::String(text) => Some(text.into_bytes()),
        // journald's form for text with control characters.
        Value::Array(bytes) => bytes.iter().map(|byte| u8::try_from(byte.as_u64()?).ok()).collect(),
        Value::Object(inner) => text(inner),
        _ => None,
    })?;
    text.truncate(text.trim_ascii_end().len());
    // Collectors stamp every line INFO or ERROR, whatever it says. Other levels are the writer's own.
    let own = |level: &&str| ["warning", "debug"].iter().any(|own| level.eq_ignore_ascii_case(own));
    let string = |key| record.get(key).and_then(Value::as_str);
    if let Some(level) = string("levelname").or(string("level").filter(own)) {
        text.splice(..0, format!("[{}] ", level.to_uppercase()).into_bytes());
    }
    if let Some(traceback) = string("exc_info") {
        text.extend([b"\n", traceback.as_bytes()].concat());
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_yield_their_text() {
        for (raw, text) in [
            (r#"{"stream":"stderr","log":"a \u003c1\u003e\n"}"#, "a <1>"),
            (r#"{"_HOSTNAME":"box","MESSAGE":[104,105]}"#, "hi"),
            (r#"{"severity":"INFO","jsonPayload":{"message":"x"}}"#, "x"),
            (r#"      "message": "File \"a.py\"","#, "File \"a.py\""),
            (r#"{"level":"warning","msg":"retrying"}"#, "[WARNING] retrying"),
            (r#"3: {"msg":"a\nb"}"#, "3: a\n3: b"),
            ("2025-03-04T05:06:07+00:00\tdocker.train\t{\"log\":\"a\"}", "a"),
            (r#"HTTPError: {"message":"x"}"#, r#"HTTPError: {"message":"x"}"#),
            ("[05:06:07]W:\t [Step 2/3] a", "a"),
            (r#"{"loss":1.5}"#, r#"{"loss":1.5}"#),
        ] {
            assert_eq!(unwrapped(raw.as_bytes()), text.as_bytes());
        }
    }
}
