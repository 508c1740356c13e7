//! Fills in the host and the global rank of each writer from what other lines say. Unknown is a legal answer.

mod agreed;
mod hosts;
mod ranks;
mod streams;
mod table;

use triage_scan::Excerpt;

pub(crate) use self::table::Writers;
use crate::entry::Entry;

impl<'a> Writers<'a> {
    /// The writers of `entries`, after each source has had its say, the best first.
    pub(crate) fn resolved(files: &[&'a Excerpt], entries: &[Entry<'a>]) -> Self {
        let mut writers = Self::of(entries);
        ranks::from_seats(&mut writers.rows, entries);
        hosts::drop_false_labels(&mut writers, entries);
        hosts::drop_localhost(&mut writers.rows);
        hosts::name_addresses(&mut writers, entries);
        hosts::mend_glued_names(&mut writers);
        streams::place_sources(&mut writers.rows);
        hosts::place_pids(&mut writers.rows, false);
        ranks::from_largest_communicator(&mut writers, entries);
        ranks::from_channels(&mut writers, entries);
        hosts::place_ranks(&mut writers.rows);
        streams::place(files, &mut writers, entries);
        hosts::place_pids(&mut writers.rows, true);
        ranks::from_local_ranks(&mut writers.rows);
        ranks::from_tasks(&mut writers.rows, entries);
        ranks::from_names_and_watchdogs(files, &mut writers, entries);
        ranks::share_within_processes(&mut writers.rows);
        hosts::place_ranks(&mut writers.rows);
        writers
    }
}
