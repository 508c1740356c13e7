//! Learns which field of a store's export holds the log. Its name says little, so this goes by what is in it.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{
    escapes::starts_with_header,
    json,
    quoted::{self, Cell},
};

const DELIMITERS: [u8; 3] = [b',', b'\t', b';'];

/// A date with a time, or seconds or a finer unit since 1970.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)^(\d{4}-\d\d-\d\d[T ]\d\d:[-+:.,\d A-Z]+|1\d{9}[.\d]*)$")
        .expect("the pattern is valid")
});
static COLUMN_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)^[@_A-Za-z][-\w.]*( \w+)?$").expect("the pattern is valid"));

/// Where a record has its text.
#[derive(Clone, PartialEq)]
pub(crate) enum Field {
    /// Under these keys, as in `/_source/log`.
    Json(String),
    Logfmt(String),
    Column {
        table: Table,
        index: usize,
    },
}

/// What all rows of a CSV file share.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Table {
    delimiter: u8,
    columns: usize,
    has_time: bool,
}

impl Field {
    /// Without a header, it is a field that holds the log in some line, and that most lines have.
    pub(super) fn learn(first_lines: &[&[u8]], anchored: &[&[u8]]) -> Option<Self> {
        let is_in_most = |field: &Self| {
            let holders = anchored
                .iter()
                .filter(|line| field.in_record(line).is_some());
            2 * holders.count() > anchored.len()
        };
        let candidates = anchored
            .iter()
            .filter(|line| memchr::memchr2(b'"', b'\\', line).is_some());
        Self::under_header(first_lines, anchored).or_else(|| {
            candidates
                .filter_map(|line| Self::nominated_by(line))
                .find(is_in_most)
        })
    }

    /// Where the columns are named, the longest cell holds the log.
    fn under_header(first_lines: &[&[u8]], anchored: &[&[u8]]) -> Option<Self> {
        let (names, rows) = first_lines.split_first()?;
        let (delimiter, columns) = header(names)?;
        let has_time = quoted::row(rows.first()?, delimiter)?.iter().any(is_time);
        let table = Table {
            delimiter,
            columns,
            has_time,
        };
        let rows = rows
            .iter()
            .chain(anchored)
            .filter_map(|line| table.row(line));
        let texts = rows
            .flat_map(|row| row.into_iter().enumerate())
            .filter(|(_, cell)| !is_time(cell));
        let (index, _) = texts.max_by_key(|(_, cell)| (cell.is_open, cell.text.len()))?;
        Some(Self::Column { table, index })
    }

    /// For a record that was too long to learn from.
    pub(super) fn of_lone_record(line: &[u8]) -> Option<Self> {
        holder_of_headers(&json_fields(line)?).filter(|_| !json::has_known_key(line))
    }

    fn nominated_by(line: &[u8]) -> Option<Self> {
        let holder = |fields: Vec<_>| holder_of_headers(&fields).or_else(|| only_prose(&fields));
        if let Some(fields) = json_fields(line) {
            return holder(fields).filter(|_| !json::has_known_key(line));
        }
        let in_row = || {
            DELIMITERS
                .iter()
                .find_map(|delimiter| holder(cells(line, *delimiter)?))
        };
        logfmt_fields(line).and_then(holder).or_else(in_row)
    }

    /// The text of this field, or of a line that goes on with it.
    pub(super) fn text(&self, line: &[u8]) -> Option<Vec<u8>> {
        let rest_of_cell = || quoted::rest_of_cell(line, self.table()?.delimiter);
        let mut text = self.in_record(line).or_else(rest_of_cell)?;
        text.truncate(text.trim_ascii_end().len());
        Some(text)
    }

    fn in_record(&self, line: &[u8]) -> Option<Vec<u8>> {
        let fields = match self {
            Self::Json(_) => json_fields(line)?,
            Self::Logfmt(_) => logfmt_fields(line)?,
            Self::Column { table, index } => {
                return Some(table.row(line)?.into_iter().nth(*index)?.text);
            }
        };
        let own = fields.iter().filter(|(field, _)| field == self);
        let texts: Vec<_> = own.map(|(_, cell)| cell.text.trim_ascii_end()).collect();
        (!texts.is_empty()).then(|| texts.join(&b'\n'))
    }

    fn table(&self) -> Option<Table> {
        match self {
            Self::Column { table, .. } => Some(*table),
            Self::Json(_) | Self::Logfmt(_) => None,
        }
    }
}

impl Table {
    /// `None` for a line that is no row, though it may have as many commas.
    fn row(self, line: &[u8]) -> Option<Vec<Cell>> {
        let row = quoted::row(line, self.delimiter)?;
        let is_whole = row.len() == self.columns || row.last()?.is_open;
        (is_whole && (!self.has_time || row.iter().any(is_time))).then_some(row)
    }
}

/// The delimiter and the number of columns, if the line names columns of which one is a time.
fn header(line: &[u8]) -> Option<(u8, usize)> {
    let names_time = |cell: &Cell| json::is_time_key(&String::from_utf8_lossy(&cell.text));
    DELIMITERS
        .into_iter()
        .filter(|delimiter| line.contains(delimiter))
        .find_map(|delimiter| {
            let row = quoted::row(line, delimiter)?;
            let is_header = row.iter().any(names_time)
                && row.iter().all(|cell| COLUMN_NAME.is_match(&cell.text));
            is_header.then_some((delimiter, row.len()))
        })
}

fn holder_of_headers(fields: &[(Field, Cell)]) -> Option<Field> {
    let has_header = |cell: &Cell| {
        cell.text
            .split(|byte| *byte == b'\n')
            .any(starts_with_header)
    };
    let (field, _) = fields
        .iter()
        .find(|(_, cell)| cell.is_marked && has_header(cell))?;
    Some(field.clone())
}

/// A record of a log has a time and one text. One of a job's data has no time, or a prompt beside its reply.
fn only_prose(fields: &[(Field, Cell)]) -> Option<Field> {
    let mut prose = fields
        .iter()
        .filter(|(_, cell)| cell.text.contains(&b' ') && !is_time(cell));
    let (field, cell) = prose.next()?;
    let is_log =
        cell.is_marked && prose.next().is_none() && fields.iter().any(|(_, cell)| is_time(cell));
    is_log.then(|| field.clone())
}

fn is_time(cell: &Cell) -> bool {
    TIME.is_match(&cell.text)
}

fn json_fields(line: &[u8]) -> Option<Vec<(Field, Cell)>> {
    let field = |(path, text): (String, String)| {
        (
            Field::Json(path),
            Cell {
                text: text.into(),
                is_marked: true,
                is_open: false,
            },
        )
    };
    Some(json::leaves(line)?.into_iter().map(field).collect())
}

fn logfmt_fields(line: &[u8]) -> Option<Vec<(Field, Cell)>> {
    let pairs = quoted::pairs(line)?.into_iter();
    Some(
        pairs
            .map(|(key, cell)| (Field::Logfmt(key), cell))
            .collect(),
    )
}

fn cells(line: &[u8], delimiter: u8) -> Option<Vec<(Field, Cell)>> {
    let row = quoted::row(line, delimiter)?;
    let table = Table {
        delimiter,
        columns: row.len(),
        has_time: row.iter().any(is_time),
    };
    // A line with no delimiter in it fits a table of one column, and so would any other.
    let is_row = row.len() > 1 || line.starts_with(b"\"");
    let field = |(index, cell)| (Field::Column { table, index }, cell);
    is_row.then(|| row.into_iter().enumerate().map(field).collect())
}
