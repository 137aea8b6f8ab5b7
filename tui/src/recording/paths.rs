//! Where recordings go. Nothing is ever written over.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use rocmtop_protocol::process;
use rocmtop_recorder::export::Format;

pub fn refuse_to_overwrite(path: &Path, remedy: &str) -> Result<()> {
    let is_taken = path.is_file() || path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    ensure!(!is_taken, "{} already exists; {remedy}", path.display());
    Ok(())
}

/// `name` is given nothing, then `-2`, `-3` and so on.
fn first_free(name: impl Fn(String) -> PathBuf) -> PathBuf {
    let suffixes = [String::new()].into_iter().chain((2..).map(|number| format!("-{number}")));
    suffixes.map(name).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}

/// `rocmtop-HOST-TIME.EXT`, with the time in UTC.
pub fn default_path(format: Format) -> PathBuf {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    first_free(|suffix| {
        format!("rocmtop-{}-{time}{suffix}.{}", process::host_name(), format.extensions()[0]).into()
    })
}

/// `stall.json`, then `stall-2.json`.
pub fn numbered(path: &Path) -> PathBuf {
    let (stem, name) = (path.file_prefix().unwrap_or_default(), path.file_name().unwrap_or_default());
    let ending = String::from_utf8_lossy(&name.as_encoded_bytes()[stem.len()..]);
    first_free(|suffix| {
        if suffix.is_empty() {
            path.into()
        } else {
            path.with_file_name(format!("{}{suffix}{ending}", stem.display()))
        }
    })
}

/// `NAME.PID`. In containers, pids come again.
pub fn of_process(name: &Path, pid: u32) -> PathBuf {
    first_free(|suffix| name.with_added_extension(format!("{pid}{suffix}")))
}
