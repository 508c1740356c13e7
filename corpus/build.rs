//! Embeds every file under `causes/` and `rules/`, so that adding one needs no Rust, and parses them and their wordings ahead.

#[path = "src/fixed_text.rs"]
mod fixed_text;

use std::{collections::BTreeSet, env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let out = env::var("OUT_DIR")?;
    let (mut files, mut patterns) = (String::new(), BTreeSet::new());
    let (mut raised, mut tables) = (BTreeSet::new(), Vec::new());
    for folder in ["causes", "rules"] {
        println!("cargo::rerun-if-changed={folder}");
        let mut paths: Vec<_> = fs::read_dir(folder)?
            .map(|entry| entry.map(|e| e.path()))
            .collect::<Result<_, _>>()?;
        paths.sort();
        for path in paths.iter().filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "toml")
        }) {
            // Cargo does not run this again when the checkout has moved.
            let whole = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?})"#);
            write!(files, "({path:?}, include_str!({whole})),")?;
            let table: toml::Table = fs::read_to_string(path)?
                .parse()
                .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            let (rules, refinements) = (array(&table, "rule"), array(&table, "refinement"));
            patterns.extend(rules.iter().chain(&refinements).flat_map(wordings));
            tables.push(table);
            let without_wordings = rules.iter().filter(|rule| rule.get("wordings").is_none());
            raised.extend(
                without_wordings.filter_map(|rule| rule.get("id")?.as_str().map(str::to_owned)),
            );
        }
    }
    let parsed = patterns.iter().filter_map(|pattern| {
        let requirements = format!("{:?}", fixed_text::requirements(pattern).ok()?);
        Some(format!(
            "({pattern:?}, {}),",
            requirements.replace('[', "&[")
        ))
    });
    fs::write(Path::new(&out).join("files.rs"), format!("&[{files}]"))?;
    fs::write(
        Path::new(&out).join("requirements.rs"),
        format!("&[{}]", parsed.collect::<String>()),
    )?;
    fs::write(
        Path::new(&out).join("files.msgpack"),
        rmp_serde::to_vec(&tables)?,
    )?;
    fs::write(Path::new(&out).join("raised.rs"), enum_of(&raised))?;
    Ok(())
}

/// Mistakes are left to the loader, which says where they are.
fn array(file: &toml::Table, name: &str) -> Vec<toml::Value> {
    file.get(name)
        .and_then(toml::Value::as_array)
        .cloned()
        .unwrap_or_default()
}

fn wordings(rule: &toml::Value) -> impl Iterator<Item = String> {
    let wordings = rule
        .get("wordings")
        .and_then(toml::Value::as_array)
        .into_iter()
        .flatten();
    wordings.filter_map(|wording| wording.as_str().map(str::to_owned))
}

/// Rust names these rules through an enum, so that a misspelt or removed one does not compile.
fn enum_of(ids: &BTreeSet<String>) -> String {
    let (mut variants, mut arms) = (String::new(), String::new());
    for id in ids {
        let name: String = id
            .split('-')
            .map(|word| word[..1].to_uppercase() + &word[1..])
            .collect();
        variants += &format!("/// `{id}`\n{name},\n");
        arms += &format!("Self::{name} => {id:?},\n");
    }
    format!(
        "/// The built-in rules that have no wordings, because an analysis raises them.\n\
         #[derive(Clone, Copy, Debug, PartialEq, Eq)]\npub enum Raised {{ {variants} }}\n\
         impl Raised {{\n/// The rule's id.\npub fn id(self) -> &'static str {{ match self {{ {arms} }} }} }}"
    )
}
