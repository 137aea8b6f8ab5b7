//! The versions in the report. One that cannot be found is `None`.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::children::Children;
use super::comparison::workload;
use super::scrub::Scrubber;
use crate::system::hip::Hip;
use crate::system::machine;

/// What is known without loading ROCm.
#[derive(Serialize)]
pub struct Versions {
    rocmtop: &'static str,
    /// This hash tells builds of one release apart.
    probe: &'static str,
    distribution: Option<String>,
    linux: Option<String>,
    /// The driver that comes with Linux has no version of its own.
    amdgpu: Option<String>,
    /// Only AMD's own packages state it.
    rocm: Option<String>,
    pub chips: Vec<String>,
}

impl Versions {
    /// `library` is HIP's. Whoever builds a kernel may put their own name in its version, so the texts are scrubbed.
    pub fn read(library: Option<&Path>, scrubber: &Scrubber) -> Self {
        let first_line =
            |path: &Path| Some(scrubber.version(std::fs::read_to_string(path).ok()?.lines().next()?));
        let library = library.and_then(|library| library.canonicalize().ok());
        Self {
            rocmtop: env!("CARGO_PKG_VERSION"),
            probe: env!("PROBE_HASH"),
            distribution: distribution().map(|name| scrubber.version(&name)),
            linux: first_line("/proc/sys/kernel/osrelease".as_ref()),
            amdgpu: first_line("/sys/module/amdgpu/version".as_ref()),
            rocm: library.and_then(|library| first_line(&library.parent()?.with_file_name(".info/version"))),
            chips: machine::amd_gpus().into_iter().map(|gpu| gpu.architecture).collect(),
        }
    }
}

fn distribution() -> Option<String> {
    let text = std::fs::read_to_string("/etc/os-release").ok()?;
    let field = |key: &str| Some(text.lines().find_map(|line| line.strip_prefix(key))?.trim_matches('"'));
    Some(format!("{} {}", field("ID=")?, field("VERSION_ID=").unwrap_or_default()).trim().into())
}

/// The versions of the libraries that a program gets.
#[derive(Serialize, Deserialize)]
pub struct Runtime {
    pub hip: String,
    pub hsa: Option<String>,
}

/// Asks a child with no probe, since even loading ROCm can fail or hang.
pub fn runtime(children: &Children, library: &Path) -> Result<Runtime> {
    let result = children.result_file()?;
    children.run_alone(&workload("versions", library, &result))?;
    result.read()
}

/// This is the child's side of [`runtime`]. HSA's version is the numbers in the name of the library that HIP has loaded.
pub fn of_loaded_runtime(hip: Hip) -> Result<Runtime> {
    let [major, minor, patch] = hip.full_version()?;
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let hsa = String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (_, version) = line.rsplit_once("/libhsa-runtime64.so.")?;
        version
            .split(|character: char| !character.is_ascii_digit() && character != '.')
            .next()
            .map(Into::into)
    });
    Ok(Runtime { hip: format!("{major}.{minor}.{patch}"), hsa })
}
