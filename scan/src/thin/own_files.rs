//! The same thinning where each process has a file of its own, which must wait until a job's files are together.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::Excerpt;

/// The start-up of a large job's process that is alone in its file.
#[derive(Clone, Debug, PartialEq)]
pub struct StartUp {
    /// Equal for the processes of one communicator on one host.
    pub(super) company: u64,
    /// What it says, sorted.
    pub(super) said: Box<[u64]>,
    /// The numbers of the lines that can go if another says the same, in order, and what that is.
    pub(super) of_the_host: Box<[(u64, u64)]>,
}

/// For each of a job's files, the numbers of the lines that only repeat its host's first file, in order.
pub fn repeated_lines(files: &[&Excerpt]) -> Vec<Vec<u64>> {
    let mut leaders = FxHashMap::default();
    for (index, file) in files.iter().enumerate() {
        if let Some(own) = &file.start_up {
            leaders.entry(own.company).or_insert((index, own));
        }
    }
    let repeated = |index: usize, file: &Excerpt| {
        let own = file.start_up.as_ref()?;
        let (_, leader) = leaders.get(&own.company).filter(|it| it.0 != index)?;
        let is_repeated = |(number, what): &&(u64, u64)| {
            // The parts of a line share its number.
            leader.said.binary_search(what).is_ok() && file.lines_at(*number).count() == 1
        };
        let lines = own.of_the_host.iter().filter(is_repeated);
        Some(lines.map(|(number, _)| *number).collect())
    };
    let files = files.par_iter().enumerate();
    files
        .map(|(index, file)| repeated(index, file).unwrap_or_default())
        .collect()
}
