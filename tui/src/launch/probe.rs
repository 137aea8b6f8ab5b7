//! The embedded probe: putting it in a file, and the variables that get it into a program.

use std::ffi::OsString;
use std::fs::{self, Permissions};

use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rocmtop_protocol::{endpoint, sdk, settings};
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::cli::Cli;

pub const FILE_NAME: &str = "librocmtop_probe.so";
/// Where NVIDIA's driver and NVTX look for a tool.
pub const INJECTIONS: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];
static LIBRARY: &[u8] = include_bytes!(env!("PROBE_LIBRARY"));
static SDK_ENTRY: &[u8] = include_bytes!(env!("SDK_ENTRY_LIBRARY"));

/// Unpacks the probe in the first of the user's own places that can hold it.
pub fn unpack() -> Result<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    // The cache first: programs that run for weeks keep starting children, and other hosts may share it.
    let cache = variable("XDG_CACHE_HOME")
        .or_else(|| Some(variable("HOME")?.join(".cache")))
        .map(|cache| cache.join("rocmtop"));
    let others = |name: &str| std::env::var_os(name).filter(|_| name != settings::SOCKET_DIR);
    // The name holds the hash, and files appear there whole. Reading them would take most of the start.
    let is_there =
        |path: &Path, bytes: &[u8]| path.metadata().is_ok_and(|file| file.len() == bytes.len() as u64);
    let mut failures = Vec::new();
    for place in cache.into_iter().chain(endpoint::socket_dir_candidates(others, endpoint::own_uid())) {
        _ = place.parent().map(fs::create_dir);
        let private = endpoint::make_private_dir(&place).map_err(Into::into);
        match private
            .and_then(|()| unpack_unless(&place.join(concat!("probe-", env!("PROBE_HASH"))), is_there))
        {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    bail!(
        "nowhere to put the probe ({}); set XDG_CACHE_HOME to a directory that allows execution",
        failures.join("; ")
    )
}

pub fn unpack_into(directory: &Path) -> Result<PathBuf> {
    unpack_unless(directory, |path, bytes| fs::read(path).is_ok_and(|present| present == bytes))
}

fn unpack_unless(directory: &Path, is_there: impl Fn(&Path, &[u8]) -> bool) -> Result<PathBuf> {
    let (path, name) = (std::path::absolute(directory.join(FILE_NAME))?, directory.display());
    let has_separator = path.as_os_str().as_bytes().iter().any(|byte| b" :\n".contains(byte));
    ensure!(!has_separator, "{name} has a space or a colon in its path, which LD_PRELOAD cannot express");
    fs::create_dir_all(directory).with_context(|| format!("cannot create {name}"))?;
    ensure!(!statvfs(directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "{name} is mounted noexec");
    for (path, bytes) in [(&path.with_file_name(sdk::ENTRY_FILE), SDK_ENTRY), (&path, LIBRARY)] {
        if is_there(path, bytes) {
            continue;
        }
        // Renamed into place, because running programs have the old file mapped.
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            file.write_all(bytes)?;
            file.as_file().set_permissions(Permissions::from_mode(0o755))?;
            file.as_file().sync_all()?;
            Ok(file.persist(path).map(drop)?)
        };
        write().with_context(|| format!("cannot write to {name}"))?;
    }
    Ok(path)
}

/// `inherited` gives the lists that the user had set.
pub fn variables(
    probe: &Path,
    socket_dir: &Path,
    cli: &Cli,
    inherited: impl Fn(&str) -> Option<OsString>,
) -> Vec<(&'static str, OsString)> {
    let others = |name: &str, separators: &[u8]| -> Vec<Vec<u8>> {
        let list = inherited(name).unwrap_or_default().into_vec();
        // Another copy of the probe, from an outer rocmtop, would count everything again.
        let kept = list
            .split(|byte| separators.contains(byte))
            .filter(|entry| !entry.is_empty() && !entry.ends_with(FILE_NAME.as_bytes()));
        kept.map(<[u8]>::to_vec).collect()
    };
    // Each names a single library, so a user's own stays.
    let is_free = |name: &&str| others(name, b"").is_empty();
    let injections = INJECTIONS.into_iter().filter(is_free).map(|name| (name, probe.into()));
    let injections: Vec<_> = injections.collect();
    let probe = vec![probe.as_os_str().as_bytes().to_vec()];
    // Sanitizers insist on being preloaded first. The first HSA tool is the one next to the device.
    let preloads = [others("LD_PRELOAD", b" :"), probe.clone()].concat().join(&b':');
    let tools = [probe, others("HSA_TOOLS_LIB", b" ")].concat().join(&b' ');
    let places = [
        ("LD_PRELOAD", OsString::from_vec(preloads)),
        ("HSA_TOOLS_LIB", OsString::from_vec(tools)),
        (settings::SOCKET_DIR, socket_dir.into()),
    ];
    places.into_iter().chain(injections).chain(cli.probe.variables()).chain(cli.sdk.variables()).collect()
}
