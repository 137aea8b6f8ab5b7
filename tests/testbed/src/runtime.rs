//! The ROCm installations that programs are built for.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::{conda, debian};

#[derive(Clone, Debug)]
pub struct Runtime {
    pub name: String,
    pub prefix: PathBuf,
}

impl Runtime {
    pub const VERSIONS: [&str; 7] = ["5.2.3", "5.7.1", "6.0.2", "6.1.0", "6.3.3", "6.4.3", "7.2"];

    pub fn rocm_6_3() -> Result<Self> {
        Self::of_version("6.3.3")
    }

    pub fn rocm_7_2() -> Result<Self> {
        Self::of_version("7.2")
    }

    /// One of [`Runtime::VERSIONS`].
    pub fn of_version(version: &str) -> Result<Self> {
        let prefix = match version {
            "5.2.3" => debian::older_prefix("bookworm", "libamdhip64-5", version),
            "5.7.1" => debian::older_prefix("trixie", "libamdhip64-5", version),
            "6.0.2" | "6.1.0" => conda::install(
                &format!("rocm-{version}"),
                &format!("ROCm {version}"),
                &[&format!("hip-runtime-amd={version}")],
            ),
            "6.3.3" => conda::prefix(),
            "6.4.3" => debian::older_prefix("sid", "libamdhip64-6", version),
            "7.2" => debian::prefix(),
            _ => bail!("ROCm {version} is none of {}", Self::VERSIONS.join(", ")),
        };
        Ok(Self { name: version.into(), prefix: prefix? })
    }

    /// The version that `ROCMTOP_TEST_ROCM` names, or the installation that `ROCM_PATH` does.
    pub fn chosen() -> Result<Option<Self>> {
        if let Ok(version) = std::env::var("ROCMTOP_TEST_ROCM") {
            return Self::of_version(&version).map(Some);
        }
        let Some(prefix) = std::env::var_os("ROCM_PATH").filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        Self::at(&std::path::absolute(prefix)?).map(Some)
    }

    pub fn at(prefix: &Path) -> Result<Self> {
        let runtime = Self { name: "chosen".into(), prefix: prefix.into() };
        let hip = runtime.lib().join("libamdhip64.so");
        ensure!(
            hip.exists(),
            "{} is missing; point ROCM_PATH at a ROCm installation, or unset it",
            hip.display()
        );
        Ok(runtime)
    }

    /// What the tests run on: the chosen one alone, if there is one.
    pub fn all() -> Result<Vec<Self>> {
        Ok(match Self::chosen()? {
            Some(chosen) => vec![chosen],
            None => vec![Self::rocm_6_3()?, Self::rocm_7_2()?],
        })
    }

    pub fn lib(&self) -> PathBuf {
        self.prefix.join("lib")
    }

    /// The dynamic loader of the C library that came with this runtime, if one did.
    pub fn own_loader(&self) -> Option<PathBuf> {
        Some(self.lib().join("ld-linux-x86-64.so.2")).filter(|path| path.exists())
    }
}

/// The chip of this machine's first AMD GPU, such as `gfx942`, if there is one that we may use.
pub fn real_gpu_architecture() -> Option<String> {
    std::fs::OpenOptions::new().read(true).write(true).open("/dev/kfd").ok()?;
    let nodes = std::fs::read_dir("/sys/class/kfd/kfd/topology/nodes").ok()?;
    let mut nodes: Vec<_> = nodes.flatten().map(|node| node.path()).collect();
    nodes.sort();
    nodes.iter().find_map(|node| architecture_in(&std::fs::read_to_string(node.join("properties")).ok()?))
}

fn architecture_in(properties: &str) -> Option<String> {
    let version: u32 =
        properties.lines().find_map(|line| line.strip_prefix("gfx_target_version "))?.parse().ok()?;
    (version != 0).then(|| format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100))
}

#[cfg(test)]
mod tests {
    use super::architecture_in;

    #[test]
    fn names_chips_as_the_compiler_does() {
        let name = |version: u32| architecture_in(&format!("simd_count 4\ngfx_target_version {version}\n"));
        assert_eq!(name(90010).as_deref(), Some("gfx90a"));
        assert_eq!(name(90402).as_deref(), Some("gfx942"));
        assert_eq!(name(110501).as_deref(), Some("gfx1151"));
        assert_eq!(name(0), None, "a CPU node");
    }
}
