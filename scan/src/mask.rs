//! Hides secrets in the lines that are kept. One search for clues decides, so a line without any costs little.

mod clueless;
mod named;
mod names;
mod phrases;
mod whole;

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

pub use self::whole::{mask_all, mask_lines};

const MASK: &str = "***";

#[derive(Clone, Copy)]
enum Clue {
    /// Part of a name whose value may be secret.
    Name,
    /// How a service starts its tokens.
    Prefix,
    /// What comes just before a secret path.
    Webhook,
    Url,
    CurlUser,
    PrivateKey,
    /// A command or a notation with its own place for a password.
    Phrase,
}

const NAMES: &[&str] = &[
    "token",
    "secret",
    "pass",
    "pwd",
    "key",
    "auth",
    "cred",
    "signature",
    "sig=",
    "cookie",
    "bearer",
    "jwt",
    "psk",
    "_pw",
    "_sk",
    "_ak",
    "_pat",
];
const PREFIXES: &[&str] = &[
    "hf_",
    "api_org_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "glrt-",
    "gldt-",
    "glcbt-",
    "sk-",
    "sk_live_",
    "rk_live_",
    "xoxb-",
    "xoxp-",
    "xoxa-",
    "xapp-",
    "AKIA",
    "ASIA",
    "AIza",
    "ya29.",
    "eyJ",
    "nvapi-",
    "wandb_v1_",
    "dapi",
    "pypi-",
    "npm_",
    "dckr_pat_",
    "hvs.",
    "tskey-",
];
const CLUES: [(Clue, &[&str]); 7] = [
    (Clue::Name, NAMES),
    (Clue::Prefix, PREFIXES),
    (
        Clue::Webhook,
        &["hooks.slack.com/", "/api/webhooks/", "webhook.office.com/"],
    ),
    (Clue::Url, &["://"]),
    (Clue::Phrase, phrases::STARTS),
    (Clue::CurlUser, &[" -u ", " --user "]),
    (Clue::PrivateKey, &["PRIVATE KEY-----"]),
];

fn clues() -> impl Iterator<Item = (Clue, &'static str)> {
    CLUES
        .into_iter()
        .flat_map(|(clue, words)| words.iter().map(move |word| (clue, *word)))
}

static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .match_kind(MatchKind::LeftmostLongest)
        .kind(Some(AhoCorasickKind::DFA))
        .build(clues().map(|(_, word)| word))
        .expect("a few short texts fit an automaton")
});

/// `text` with `***` for each token, key, password and URL signature. Masking it again changes nothing.
pub fn mask_secrets(text: &str) -> Cow<'_, str> {
    if clueless::is_clueless(text) {
        return text.into();
    }
    let (mut masked, mut copied, mut judged) = (String::new(), 0, 0);
    let mut secrets = Vec::<Range<usize>>::new();
    for hit in FINDER.find_iter(text) {
        let (clue, word) = clues()
            .nth(hit.pattern().as_usize())
            .expect("the finder was built from the clues");
        let at = hit.end();
        match clue {
            _ if secrets
                .last()
                .is_some_and(|secret| secret.contains(&hit.start()) && at < secret.end) => {}
            // One look at a name serves all the clues in it.
            Clue::Name if hit.start() < judged => {}
            Clue::Name => {
                let name = names::name_around(text, hit.start());
                judged = name.end;
                secrets.extend(named::secret_of(text, name));
            }
            Clue::Prefix if &text[hit.range()] == word => secrets.extend(token(text, hit.range())),
            Clue::Prefix => {}
            Clue::Phrase => secrets.extend(phrases::secret(text, hit.start())),
            Clue::Webhook => secrets.push(at..url_end(text, at)),
            Clue::Url => secrets.extend(url_secrets(text, hit.range()).into_iter().flatten()),
            Clue::CurlUser => secrets.extend(curl_password(text, at)),
            Clue::PrivateKey
                if text[..hit.start()]
                    .rsplit("-----")
                    .next()
                    .is_some_and(|it| it.starts_with("END")) => {}
            Clue::PrivateKey => secrets.push(
                at..text[at..]
                    .find("-----END")
                    .map_or(text.len(), |end| at + end),
            ),
        }
    }
    secrets.sort_unstable_by_key(|secret| secret.start);
    for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
        if secret.start > copied || masked.is_empty() {
            masked.extend([&text[copied..secret.start], MASK]);
        }
        copied = copied.max(secret.end);
    }
    if masked.is_empty() {
        text.into()
    } else {
        (masked + &text[copied..]).into()
    }
}

/// Masks each part alone, so that a secret in a folder's name does not take the file's name with it.
pub fn mask_path(path: &str) -> String {
    path.split('/')
        .map(mask_secrets)
        .collect::<Vec<_>>()
        .join("/")
}

/// Where the run of characters that starts at `start` ends.
fn run_end(text: &str, start: usize, belongs: impl Fn(char) -> bool) -> usize {
    text[start..]
        .find(|c| !belongs(c))
        .map_or(text.len(), |length| start + length)
}

/// Whether `text` has a stretch that no person would choose as a name.
fn looks_random(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let has = |class: fn(&u8) -> bool| run.as_bytes().iter().any(class);
        run.len() >= 16 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
    })
}

fn token(text: &str, prefix: Range<usize>) -> Option<Range<usize>> {
    // A token may follow an escape, as in `\nhf_…` and `%3Dhf_…`, but does not start inside a word, as in `task-…`.
    let starts_word = match text.as_bytes()[..prefix.start] {
        [.., b'\\', _] | [.., b'%', _, _] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    };
    if !starts_word {
        return None;
    }
    let is_dotted = matches!(&text[prefix.clone()], "eyJ" | "ya29." | "glpat-" | "glrt-");
    let end = run_end(text, prefix.end, |c| {
        c.is_ascii_alphanumeric() || "_-".contains(c) || is_dotted && c == '.'
    });
    let body = text[prefix.end..end].trim_end_matches('.');
    // `hf_argparser` and the pod `sk-train-7d9f8b6c5-x2x4z` are made of short lowercase words.
    let longest = body.split(['_', '-', '.']).map(str::len).max().unwrap_or(0);
    let is_lowercase = !body.contains(|c: char| c.is_ascii_uppercase());
    let is_token = if is_lowercase {
        longest >= 20 || looks_random(body)
    } else {
        body.len() >= 16
    };
    is_token.then_some(prefix.start..prefix.end + body.len())
}

fn url_end(text: &str, start: usize) -> usize {
    let end = run_end(text, start, |c| !c.is_whitespace() && !"\"'<>`".contains(c));
    start
        + text[start..end]
            .trim_end_matches([')', ']', ',', '.', ';', ':', '\\'])
            .len()
}

/// The password before the host, and a web address's whole query, since every service names its signature differently.
fn url_secrets(text: &str, slashes: Range<usize>) -> [Option<Range<usize>>; 2] {
    let start = slashes.end;
    let url = &text[start..url_end(text, start)];
    let authority = url.split(['/', '?']).next().unwrap_or(url);
    // A password may hold a slash, which nobody escaped. A port or an IPv6 address is no password.
    let runs_on = !authority.contains(['@', '['])
        && authority
            .split_once(':')
            .is_some_and(|(_, port)| !port.bytes().all(|byte| byte.is_ascii_digit()));
    let credentials = if runs_on { url } else { authority }
        .rsplit_once('@')
        .map(|(credentials, _)| credentials);
    let password = credentials
        .filter(|user| *user != "git")
        .map(|credentials| {
            // GitHub takes a token in the place of the user.
            let user = credentials
                .split_once(':')
                .filter(|(user, _)| !looks_random(user));
            start + user.map_or(0, |(user, _)| user.len() + 1)..start + credentials.len()
        });
    let is_web = ["http", "https"]
        .iter()
        .any(|scheme| text[..slashes.start].ends_with(scheme));
    [
        password,
        url.find('?')
            .filter(|_| is_web)
            .map(|at| start + at + 1..start + url.len()),
    ]
}

/// In `curl -u name:password`, but not in `docker run -u 1000:1000`.
fn curl_password(text: &str, start: usize) -> Option<Range<usize>> {
    let end = run_end(text, start, |c| !c.is_whitespace());
    let colon = text[start..end]
        .find(':')
        .filter(|_| text[..start].contains("curl"))?;
    Some(start + colon + 1..end)
}

#[cfg(test)]
mod tests;
