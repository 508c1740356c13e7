//! A rule's regular expression, compiled only when a line holds its fixed text.

use std::{ops::Range, sync::OnceLock};

use memchr::memmem::Finder;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::{
    Spanned,
    fixed_text::{self, AnyOf},
};

/// The requirements of the built-in patterns, in the order of the patterns. Parsing them all would double start-up.
const PARSED: &[(&str, &[&[&[u8]]])] = include!(concat!(env!("OUT_DIR"), "/requirements.rs"));

/// One way in which a message is worded, as a regular expression.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub struct Wording {
    pattern: Spanned<String>,
    #[serde(skip)]
    regex: OnceLock<Result<Regex, regex::Error>>,
    #[serde(skip)]
    finders: OnceLock<Option<Box<[Finder<'static>]>>>,
}

impl Wording {
    /// The expression as its file has it.
    pub fn pattern(&self) -> &str {
        self.pattern.get_ref()
    }

    /// Whether it has a group of this name.
    pub(crate) fn captures(&self, name: &str) -> bool {
        self.pattern().contains(&format!("<{name}>"))
    }

    pub(crate) fn span(&self) -> Range<usize> {
        self.pattern.span()
    }

    pub(crate) fn regex(&self) -> Result<&Regex, &regex::Error> {
        self.regex
            .get_or_init(|| RegexBuilder::new(self.pattern()).unicode(false).build())
            .as_ref()
    }

    /// Why it is no regular expression. The library's message ends with that, below a drawing.
    pub(crate) fn flaw(&self) -> Option<String> {
        let message = self.regex().err()?.to_string();
        let reason = message.lines().last()?.trim_start_matches("error: ");
        Some(format!(
            "`{}` is no regular expression: {reason}",
            self.pattern()
        ))
    }

    pub(crate) fn is_match(&self, text: &[u8]) -> bool {
        self.regex().is_ok_and(|regex| regex.is_match(text))
    }

    /// Whether `text` has the fixed text of a match, which is known without compiling anything.
    pub(crate) fn may_match(&self, text: &[u8]) -> bool {
        let finder = |needle: &Vec<u8>| Finder::new(needle).into_owned();
        let make = || Some(self.needles().ok()?.iter().map(finder).collect());
        let finders = self.finders.get_or_init(make).as_ref();
        finders.is_none_or(|all| all.iter().any(|it| it.find(text).is_some()))
    }

    /// Every match holds one text of each list. The last list is the best to search for.
    pub fn requirements(&self) -> Result<Vec<AnyOf>, String> {
        match PARSED.binary_search_by_key(&self.pattern(), |(pattern, _)| pattern) {
            Ok(at) => Ok(PARSED[at]
                .1
                .iter()
                .map(|texts| texts.iter().map(|text| text.to_vec()).collect())
                .collect()),
            Err(_) => fixed_text::requirements(self.pattern()),
        }
    }

    pub(crate) fn needles(&self) -> Result<AnyOf, String> {
        Ok(self.requirements()?.pop().unwrap_or_default())
    }
}
