//! Renders a report and writes it out.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, ensure};
use triage_report::{Report, Size, github, html, json, junit, markdown, overview, printable, text};
use triage_scan::{mask_all, mask_secrets};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For a terminal
    #[default]
    Text,
    /// For scripts
    Json,
    /// For a job summary, a pull request or a bug report
    Markdown,
    /// For GitLab and Jenkins
    Junit,
    /// Annotations, and the step summary where GITHUB_STEP_SUMMARY is set
    Github,
    /// One page that works offline
    Html,
    /// The hosts to exclude, for `sbatch --exclude` or `kubectl cordon`. Empty unless the action is exclude-hosts
    Exclude,
}

impl Format {
    /// Whether it has a place for what the archive remembers.
    pub fn shows_remarks(self) -> bool {
        matches!(self, Self::Text | Self::Junit)
    }

    /// For the name of a file in this format.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Text => "txt",
            Self::Json => "json",
            Self::Markdown => "md",
            Self::Junit => "xml",
            Self::Github => "github",
            Self::Html => "html",
            Self::Exclude => "exclude",
        }
    }
}

pub fn render(report: &Report, format: Format, options: &text::Options) -> anyhow::Result<String> {
    let report = &masked(report);
    let exclude = report.hosts_to_exclude();
    let advice = report.hosts_for_slurm().into_iter().map(|hosts| {
        (
            "exclude".to_owned(),
            format!("sbatch --exclude='{hosts}' ..."),
        )
    });
    let rows = options
        .extra_rows
        .iter()
        .map(|(label, text)| (label.clone(), mask_secrets(text).into_owned()));
    let options = &text::Options {
        extra_rows: advice.chain(rows).collect(),
        ..*options
    };
    if let Some(jobs) = &report.overview {
        match format {
            Format::Text => return Ok(overview::text::render(jobs, options)),
            Format::Markdown => return Ok(overview::markdown::render(jobs)),
            Format::Junit => return Ok(overview::junit::render(jobs)?),
            Format::Github => return Ok(overview::github::render(jobs)),
            Format::Html => return Ok(overview::html::render(jobs, &report.sweeps)?),
            Format::Json | Format::Exclude => {}
        }
    }
    Ok(match format {
        Format::Text => text::render(report, options),
        Format::Json => json::render(report)?,
        Format::Markdown => markdown::render(report),
        Format::Junit => junit::render(report, options)?,
        Format::Github => github::render(report),
        Format::Html => html::render(report)?,
        Format::Exclude => exclude.map_or(String::new(), |hosts| hosts + "\n"),
    })
}

/// The scanner masks lines. Paths, the strings of dumps and the reasons for unread files come by other ways.
fn masked(report: &Report) -> Report {
    let mut report = report.clone();
    // One job at a time, since masking takes many times the memory of what it masks.
    let jobs = report
        .overview
        .as_mut()
        .map(|overview| std::mem::take(&mut overview.jobs));
    // These are many, and hold only numbers.
    let sizes: Vec<_> = sizes_of(&mut report).map(std::mem::take).collect();
    mask_all(&mut report);
    sizes_of(&mut report)
        .zip(sizes)
        .for_each(|(place, sizes)| *place = sizes);
    if let Some((overview, mut jobs)) = report.overview.as_mut().zip(jobs) {
        jobs.iter_mut().for_each(mask_all);
        overview.jobs = jobs;
    }
    report
}

fn sizes_of(report: &mut Report) -> impl Iterator<Item = &mut Vec<Size>> {
    let runs = report
        .bandwidth
        .iter_mut()
        .flat_map(|it| &mut it.benchmarks);
    runs.map(|run| &mut run.sizes)
}

/// Adds the report to the summary of the GitHub Actions step that this runs in, if any. A failure costs only that.
pub fn append_step_summary(report: &Report) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return;
    };
    let report = masked(report);
    let summary = report
        .overview
        .as_ref()
        .map_or_else(|| markdown::render(&report), overview::markdown::render);
    // The blank lines part it from whatever else the step writes there.
    let text = format!("\n{summary}\n");
    let file = File::options().create(true).append(true).open(&path);
    if let Err(error) = file.and_then(|mut file| file.write_all(text.as_bytes())) {
        say(&format!(
            "cannot write the step summary to {}: {error}",
            path.display()
        ));
    }
}

/// Refuses to lose a log to `-o`, as when the report's name is forgotten in `-o logs/*.log`.
pub fn check_target(file: Option<&Path>, format: Format, inputs: &[PathBuf]) -> anyhow::Result<()> {
    // Kubernetes makes the termination log, and the job may have written to it.
    let exempt = |path: &Path| {
        is_stdout(path) || is_descriptor(path) || path == Path::new("/dev/termination-log")
    };
    let Some(path) = file.filter(|path| !exempt(path)) else {
        return Ok(());
    };
    ensure!(
        !triage_input::is_evidence(path, inputs, format == Format::Exclude),
        "{} looks like a log or an input, so it is not overwritten: give -o another name for the report",
        path.display()
    );
    Ok(())
}

fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout"]
        .iter()
        .any(|name| path.as_os_str() == *name)
}

/// Opened anew in the usual way, it would be emptied of what a shell had sent there.
fn is_descriptor(path: &Path) -> bool {
    ["/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|start| path.starts_with(start))
}

/// Colour reaches only a terminal that wants it. A reader that closes the pipe has seen enough.
pub fn write(text: &str, file: Option<&Path>) -> anyhow::Result<()> {
    if let Some(path) = file.filter(|path| !is_stdout(path)) {
        let plain = anstream::adapter::strip_str(text).to_string();
        let written = replace_file(path, |mut file| file.write_all(plain.as_bytes()));
        return written.with_context(|| format!("cannot write {}", path.display()));
    }
    // To take colour out of a long report that has none would cost more than to render it.
    let colour = match text.contains('\x1b') {
        true => ColorChoice::Auto,
        false => ColorChoice::Always,
    };
    match AutoStream::new(io::stdout().lock(), colour).write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the report")
        }
        _ => Ok(()),
    }
}

/// Writes a new file and gives it the name last, so that a failure keeps the earlier one and nobody reads half of it.
pub fn replace_file(path: &Path, write: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    if is_descriptor(path) {
        return write(&File::options().append(true).open(path)?);
    }
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let earlier = target.symlink_metadata().ok();
    // A device, a pipe or a link to nothing holds no earlier report.
    if earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
        return write(&File::create(path)?);
    } else if earlier.is_some() {
        // A file that may not be written may not be replaced.
        File::options().write(true).open(&target)?;
    }
    let replace = || {
        let draft = tempfile::Builder::new()
            .prefix(triage_input::REPORT_PREFIX)
            .make_in(target.parent().unwrap_or(&target), |path| {
                File::create_new(path)
            })?;
        if let Some(earlier) = &earlier {
            _ = draft.as_file().set_permissions(earlier.permissions());
        }
        write(draft.as_file())?;
        // A network file system may tell of a full disk only now.
        draft.as_file().sync_data()?;
        io::Result::Ok(draft.persist(&target).map(drop)?)
    };
    match replace() {
        // The file is a mount of its own, as Kubernetes' termination log is, or its folder is not ours.
        Err(error) if earlier.is_some() && is_fixed_in_place(&error) => write(&File::create(path)?),
        replaced => replaced,
    }
}

fn is_fixed_in_place(error: &io::Error) -> bool {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(
        error.kind(),
        PermissionDenied | ReadOnlyFilesystem | ResourceBusy
    )
}

/// One line on standard error. Unlike `eprintln!`, it survives a closed or full one.
pub fn say(message: &str) {
    say_lines([message]);
}

/// The same for a message of several lines.
pub fn say_lines<'a>(lines: impl IntoIterator<Item = &'a str>) {
    let lines: Vec<_> = lines
        .into_iter()
        .map(|line| printable(&mask_secrets(line)))
        .collect();
    _ = io::stderr().write_all(format!("nccl-triage: {}\n", lines.join("\n")).as_bytes());
}
