//! Opens a database without changing it, and tells rocpd's from rpd's.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::{Connection, ErrorCode, OpenFlags, Row};

use super::input::{Input, Progress};
use super::{Outcome, Reading, Refusal, files, rocprof, rpd};

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        Self::because(match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt) => {
                format!("{error}; if it was cut short, try sqlite3's .recover")
            }
            _ => error.to_string(),
        })
    }
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let has_log = ["-wal", "-journal"].iter().any(|ending| {
        let mut log = path.as_os_str().to_owned();
        log.push(ending);
        Path::new(&log).exists()
    });
    let path: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    // Only SQLite's own recovery can use what a killed writer left in its log.
    let (access, how) = if has_log {
        (OpenFlags::SQLITE_OPEN_READ_WRITE, "")
    } else {
        (OpenFlags::SQLITE_OPEN_READ_ONLY, "?immutable=1")
    };
    let database =
        Connection::open_with_flags(format!("file:{path}{how}"), access | OpenFlags::SQLITE_OPEN_URI)?;
    database.busy_timeout(std::time::Duration::from_secs(5))?;
    Ok(database)
}

pub fn read(mut input: Input, reading: &mut Reading<'_>, progress: &Progress) -> Outcome {
    let mut copy;
    let (path, unread_bytes) = match input.plain_file.clone() {
        Some(path) => (path.clone(), files::size(&path)),
        None => {
            copy = tempfile::NamedTempFile::new()?;
            io::copy(&mut input, &mut copy)?;
            (copy.path().to_owned(), 0)
        }
    };
    let database = open(&path)?;
    database.query_row("SELECT count(*) FROM sqlite_master", [], |_| Ok(()))?;
    if has(&database, "rocpd_op") {
        rpd::read(&database, reading)?;
    } else if has(&database, "kernels") && has(&database, "regions") {
        rocprof::rocpd::read(&database, reading)?;
    } else {
        return Err(Refusal::NotATrace);
    }
    progress.advance(unread_bytes);
    Ok(())
}

/// Whether it has this table or view.
pub fn has(database: &Connection, name: &str) -> bool {
    database
        .query_row("SELECT 1 FROM sqlite_master WHERE name = ?1 COLLATE NOCASE", [name], |_| Ok(()))
        .is_ok()
}

pub fn each_row(database: &Connection, query: &str, mut read: impl FnMut(&Row<'_>) -> Outcome) -> Outcome {
    let mut statement = database.prepare(query)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        read(row)?;
    }
    Ok(())
}

/// Empty unless it is text.
pub fn bytes<'a>(row: &'a Row<'_>, column: usize) -> &'a [u8] {
    row.get_ref(column).ok().and_then(|cell| cell.as_bytes().ok()).unwrap_or_default()
}

pub fn text(row: &Row<'_>, column: usize) -> String {
    String::from_utf8_lossy(bytes(row, column)).into()
}
