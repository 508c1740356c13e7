//! Masks every string of a report, an excerpt or a record. It goes by what serde sees, so no new field is forgotten.

use std::{borrow::Cow, mem};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{FINDER, MASK, mask_path, mask_secrets, names::secrecy};
use crate::Excerpt;

/// The fields that say whose value lies beside them.
const NAME_FIELDS: [&str; 2] = ["name", "property"];

/// Masks each string in `item`, the keys of its maps included. A value is also judged by the name that it has there.
pub fn mask_all<T: Serialize + DeserializeOwned>(item: &mut T) {
    let mut value = serde_json::to_value(&*item).expect("what is masked is also written as JSON");
    if mask_value("", &mut value) {
        *item = T::deserialize(value).expect("masking changes only free text");
    }
}

/// Masks lines in the order of their log, where a name may stand on the line above its value.
pub fn mask_lines<'a, Text>(lines: impl IntoIterator<Item = &'a mut Text>) -> bool
where
    Text: AsRef<str> + From<String> + 'a,
{
    let (mut above, mut changed): (&str, _) = ("", false);
    let mut in_private_key = false;
    for line in lines {
        let text = line.as_ref();
        let masked = in_private_key.then(|| without_key_material(text)).flatten();
        in_private_key = masked.is_some() || opens_private_key(text);
        let masked = masked.map_or_else(|| mask_below(above, text), Cow::Owned);
        if matches!(&masked, Cow::Owned(masked) if masked != text) {
            *line = masked.into_owned().into();
            changed = true;
        }
        above = (*line).as_ref();
    }
    changed
}

fn opens_private_key(line: &str) -> bool {
    line.trim_end().ends_with("PRIVATE KEY-----") && !line.contains("-----END")
}

fn without_key_material(line: &str) -> Option<String> {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=*".contains(c);
    let prefix = line.trim_end().trim_end_matches(is_base64);
    // The lines that are kept may skip the key's end, so words of prose must not pass for it.
    let word = &line.trim_end()[prefix.len()..];
    (word == MASK || word.len() >= 16 || word.ends_with('=')).then(|| format!("{prefix}{MASK}"))
}

/// Only a record's field takes its name from another line, as in Kubernetes' `name:` and `value:`.
fn mask_below<'a>(above: &str, line: &'a str) -> Cow<'a, str> {
    let alone = mask_secrets(line);
    if !line.contains("alue") || line.contains('\n') {
        return alone;
    }
    match mask_secrets(&format!("{above}\n{alone}")).rsplit_once('\n') {
        Some((_, masked)) => masked.to_owned().into(),
        None => alone,
    }
}

/// Returns whether anything changed.
fn mask_value(name: &str, value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            let masked = masked_as(name, text).into_owned();
            mem::replace(text, masked) != *text
        }
        Value::Array(items) => {
            let changed = items
                .iter_mut()
                .fold(false, |changed, item| mask_value(name, item) | changed);
            changed | mask_lines(items.iter_mut().filter_map(line_in))
        }
        Value::Object(fields) => mask_fields(name, fields),
        _ => false,
    }
}

/// A line is a string, or a record with a text.
fn line_in(item: &mut Value) -> Option<&mut String> {
    match item {
        Value::String(text) => Some(text),
        Value::Object(fields) => line_in(fields.get_mut("text")?),
        _ => None,
    }
}

fn mask_fields(name: &str, fields: &mut Map<String, Value>) -> bool {
    let subject = NAME_FIELDS
        .iter()
        .find_map(|field| fields.get(*field)?.as_str())
        .unwrap_or_default()
        .to_owned();
    let (mut changed, mut secret_keys) = (false, Vec::new());
    for (key, value) in fields.iter_mut() {
        let is_value = matches!(&**key, "value" | "values");
        changed |= mask_value(if is_value { &subject } else { key }, value);
        // A setting's values are the keys of a map that says who has each.
        let masked = masked_as(name, key);
        if masked != **key {
            secret_keys.push((key.clone(), masked.into_owned()));
        }
    }
    changed |= !secret_keys.is_empty();
    for (key, masked) in secret_keys {
        let value = fields.remove(&key).expect("it was just seen");
        match (fields.get_mut(&masked), value) {
            (Some(Value::String(hosts)), Value::String(more)) => *hosts += &format!(",{more}"),
            (_, value) => _ = fields.insert(masked, value),
        }
    }
    changed
}

fn masked_as<'a>(name: &str, text: &'a str) -> Cow<'a, str> {
    let is_secret =
        FINDER.is_match(name) && secrecy(name).is_some_and(|secrecy| secrecy.covers(text));
    match name {
        _ if is_secret => MASK.into(),
        "file" | "path" => mask_path(text).into(),
        _ => mask_secrets(text),
    }
}

impl Excerpt {
    /// Masks all of it, as an excerpt that an older release stored needs.
    pub fn mask_secrets(&mut self) {
        for lines in [&mut self.lines, &mut self.readings] {
            mask_lines(lines.iter_mut().map(|line| &mut line.text));
        }
        self.mask_all_but_lines();
    }

    /// For a fresh excerpt, whose lines and readings the scanner has masked.
    pub fn mask_all_but_lines(&mut self) {
        // The tracks of calls are many, and hold only numbers and the names of hosts.
        let (lines, calls) = (mem::take(&mut self.lines), mem::take(&mut self.calls));
        let (readings, start_up) = (mem::take(&mut self.readings), self.start_up.take());
        // Of most logs only numbers are left then, and a job may have a file for each rank.
        let path = mask_path(&mem::take(&mut self.path));
        let numbers = Self {
            line_count: self.line_count,
            last_other_line: self.last_other_line,
            ..Self::default()
        };
        if *self != numbers {
            mask_all(self);
        }
        (self.path, self.start_up) = (path, start_up);
        (self.lines, self.calls, self.readings) = (lines, calls, readings);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_string_is_masked_whatever_holds_it() {
        let item = |secret: &str, other: &str| {
            json!({
                "later": [{"nested": format!("HF_TOKEN={secret}"), "file": format!("db_pass={secret}/a.log")}],
                "settings": {"WANDB_API_KEY": secret, "NCCL_DEBUG": "INFO", format!("--password {secret}"): 1},
                "variable": {"name": "SLURM_JWT", "value": other},
                "traceback": [{"text": "- name: HF_TOKEN"}, {"text": format!("  value: {secret}")}],
            })
        };
        let mut masked = item("hunter2", "letmein");
        mask_all(&mut masked);
        assert_eq!(masked, item("***", "***"));
    }

    #[test]
    fn an_excerpt_is_masked_alike_with_and_without_more_than_a_path() {
        for problem in [None, Some("HF_TOKEN=hunter2".to_owned())] {
            let mut excerpt = Excerpt {
                path: "db_pass=hunter2/a.log".into(),
                problem,
                ..Excerpt::default()
            };
            let mut whole = excerpt.clone();
            mask_all(&mut whole);
            excerpt.mask_all_but_lines();
            assert_eq!(excerpt, whole);
            assert_eq!(excerpt.path, "db_pass=***/a.log");
        }
    }

    #[test]
    fn two_secrets_become_one_value_that_keeps_the_hosts_of_both() {
        let mut difference =
            json!({"property": "NCCL_NET_TOKEN", "values": {"one": "a", "two": "b"}});
        mask_all(&mut difference);
        assert_eq!(difference["values"], json!({"***": "a,b"}));
    }

    #[test]
    fn a_secret_is_known_from_the_lines_above() {
        let text = "0: - name: HF_TOKEN\n0:   value: §\n0: - name: SEED\n0:   value: seven\n\
            -----BEGIN PRIVATE KEY-----\n0: §\n0: §\n-----END PRIVATE KEY-----\nValueError";
        let mut lines: Vec<_> = text
            .replace('§', "MIIE+vQIBADANBgkqhki")
            .lines()
            .map(str::to_owned)
            .collect();
        assert!(mask_lines(&mut lines));
        assert_eq!(lines.join("\n"), text.replace('§', "***"));
        assert!(!mask_lines(&mut lines));
    }
}
