//! The file of named tokens. `docs/tokens.md` specifies it.
//!
//! Any field may hold a secret, once a column has slipped or the header is missing. So an error
//! names a line and a column, and never quotes the file.

use crate::input::{TableRow, line_error, names_match, read_table};
use crate::plural::counted;
use crate::{Error, Result};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The limit on the file, which has room for about 100,000 tokens.
const MAX_FILE_BYTES: u64 = 16 << 20;
const NAME_CHARS: std::ops::RangeInclusive<usize> = 1..=100;
/// Failed attempts are not limited, so a token must be too long to guess.
const TOKEN_CHARS: std::ops::RangeInclusive<usize> = 16..=4096;
const COLUMNS: [&str; 6] = ["name", "token", "rate", "daily_quota", "databases", "note"];

/// One line of the file.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub line: u64,
    pub name: String,
    /// The hash of the secret that the client sends.
    pub hash: blake3::Hash,
    pub limits: Limits,
}

/// What a token may do. `None` means no limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// Lookups a second.
    pub rate: Option<f64>,
    /// Lookups in one day of UTC.
    pub daily_quota: Option<u64>,
    /// The names of the databases that the token may use.
    pub databases: Option<BTreeSet<String>>,
}

pub fn read(path: &Path) -> Result<Vec<Entry>> {
    let mut bytes = zeroize::Zeroizing::new(Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(Error::file("read", path))?;
    parse(&bytes).map_err(|cause| Error::Usage(format!("the tokens in {path:?}: {cause}")))
}

fn parse(bytes: &[u8]) -> Result<Vec<Entry>> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::Input("the file is longer than the limit of 16 MiB".into()));
    }
    let table = read_table(bytes, "token")?;
    let Some((header, rows)) = table.split_first() else {
        let cause = "the file is empty; to admit nobody, leave the header name,token";
        return Err(Error::Input(cause.into()));
    };
    let header = Header::new(header)?;
    let entries = rows.iter().map(|row| header.entry(row)).collect::<Result<Vec<_>>>()?;
    check_repeats(&entries)?;
    Ok(entries)
}

/// A name may have several tokens, which share its limits. A token has one name.
fn check_repeats(entries: &[Entry]) -> Result<()> {
    let (mut by_hash, mut by_name) = (HashMap::new(), HashMap::new());
    for entry in entries {
        if let Some(first) = by_hash.insert(entry.hash, entry.line) {
            return Err(line_error(entry.line, format!("its token is on line {first} too")));
        }
        let first = *by_name.entry(&entry.name).or_insert(entry);
        if first.limits != entry.limits {
            let cause = format!(
                "its name is on line {} too, with other limits; tokens of one name share theirs",
                first.line
            );
            return Err(line_error(entry.line, cause));
        }
    }
    Ok(())
}

/// Where the file has each of [`COLUMNS`].
struct Header([Option<usize>; COLUMNS.len()]);

impl Header {
    fn new(row: &TableRow) -> Result<Self> {
        let position = |column| row.fields.iter().position(|field| names_match(field, column));
        let (header, all) = (Self(COLUMNS.map(position)), COLUMNS.join(","));
        if header.0[..2].contains(&None) {
            let cause = format!("it must be a header with at least name and token, out of {all}");
            return Err(line_error(row.line, cause));
        }
        // A mistyped column would otherwise lift its limit for everyone.
        match header.stray_column(row) {
            Some(number) => Err(line_error(
                row.line,
                format!("column {number} of the header is repeated, or is none of {all}"),
            )),
            None => Ok(header),
        }
    }

    /// The number of the first field that is filled, but lies in none of the columns.
    fn stray_column(&self, row: &TableRow) -> Option<usize> {
        let is_stray = |&at: &usize| !row.fields[at].is_empty() && !self.0.contains(&Some(at));
        (0..row.fields.len()).find(is_stray).map(|at| at + 1)
    }

    fn entry(&self, row: &TableRow) -> Result<Entry> {
        let error = |cause: &str| line_error(row.line, cause);
        let expected = self.0.iter().flatten().max().map_or(0, |last| last + 1);
        if row.fields.len() < expected {
            let found = counted(row.fields.len(), "field");
            return Err(error(&format!(
                "it has {found}, and the header has {expected}; keep the delimiters of empty fields"
            )));
        }
        if let Some(number) = self.stray_column(row) {
            return Err(error(&format!(
                "its field {number} has no column in the header; quote a field that holds the \
                 delimiter"
            )));
        }
        let [name, token, rate, daily_quota, databases, _note] =
            self.0.map(|position| position.map(|at| row.fields[at].as_str()));
        let filled = |field: &&str| !field.is_empty();
        Ok(Entry {
            line: row.line,
            name: parse_name(name.unwrap_or_default()).map_err(error)?,
            hash: parse_token(token.unwrap_or_default()).map_err(error)?,
            limits: Limits {
                rate: rate.filter(filled).map(parse_rate).transpose().map_err(error)?,
                daily_quota: daily_quota
                    .filter(filled)
                    .map(parse_quota)
                    .transpose()
                    .map_err(error)?,
                databases: parse_databases(databases.unwrap_or("*")).map_err(error)?,
            },
        })
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_valid = NAME_CHARS.contains(&text.chars().count()) && !text.contains(char::is_control);
    is_valid.then(|| text.into()).ok_or("its name must be one line of 1 to 100 characters")
}

fn parse_token(text: &str) -> Result<blake3::Hash, &'static str> {
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("its token must be printable ASCII, with no spaces");
    }
    let hash = TOKEN_CHARS.contains(&text.len()).then(|| blake3::hash(text.as_bytes()));
    hash.ok_or("its token must have 16 to 4096 characters; `openssl rand -hex 16` makes one")
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let is_grouped = |(whole, rest): (&str, &str)| !whole.starts_with('0') && rest.len() == 3;
    if text.split_once('.').is_some_and(is_grouped) {
        return Err("its rate has a point that may separate thousands; write it as 1500 or 1.5");
    }
    text.parse().ok().filter(|rate| (1e-6..=1e9).contains(rate)).ok_or(
        "its rate must be lookups a second, such as 1500 or 0.5, from 0.000001 to 1000000000; \
         leave it empty for no limit",
    )
}

fn parse_quota(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&quota| quota > 0).ok_or(
        "its daily_quota must be a whole number above 0, in digits alone; leave it empty for no \
         limit",
    )
}

fn parse_databases(text: &str) -> Result<Option<BTreeSet<String>>, &'static str> {
    let names = text.split([';', ',', '|', '\r', '\n']).map(str::trim);
    let names = BTreeSet::from_iter(names.filter(|name| !name.is_empty()).map(String::from));
    if names.is_empty() {
        Err("its databases are empty; name them, or write * for all")
    } else if text == "*" {
        Ok(None)
    } else if names.iter().any(|name| name.contains(['*', '/'])) {
        Err("its databases must be names of files, with no folder or pattern, or * alone")
    } else if names.iter().any(|name| name.contains(".gpir ")) {
        Err("its databases must have a semicolon between two names")
    } else {
        Ok(Some(names))
    }
}
