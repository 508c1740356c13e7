//! The JSON records in which collectors store each line of a log.

use std::borrow::Cow;

use serde_json::{Map, Value};

/// JSON's escapes can hide a wording from a search, so lines with these are always unwrapped.
pub(crate) const ANCHORS: &[&str] = &["\"log\":", "\"message\":\"", "\"message\": ", "\"MESSAGE\"", "\"textPayload\""];

/// Docker and Fluent Bit, CloudWatch and most loggers, journald, Google Cloud, Loki, OpenTelemetry and others.
const TEXT_KEYS: [&str; 9] = ["log", "message", "MESSAGE", "textPayload", "jsonPayload", "line", "body", "msg", "text"];

/// The text that a record holds, which may have several lines, or else `raw`.
pub(crate) fn unwrapped(raw: &[u8]) -> Cow<'_, [u8]> {
    let line = raw.trim_ascii();
    let line = line.strip_suffix(b",").unwrap_or(line);
    let record = match line {
        [b'{', .., b'}'] => serde_json::from_slice(line).ok(),
        // One member of an indented record, as cloud command lines print them.
        [b'"', .., b'"'] => serde_json::from_slice(&[b"{", line, b"}"].concat()).ok(),
        _ => None,
    };
    record.and_then(text).map_or(raw.into(), Cow::Owned)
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
            (r#"{"loss":1.5}"#, r#"{"loss":1.5}"#),
        ] {
            assert_eq!(unwrapped(raw.as_bytes()), text.as_bytes());
        }
    }
}
