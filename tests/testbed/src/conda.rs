//! ROCm 6.3.3 and the HIP compiler, from conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::workspace::{made_once, repository, run};

const PACKAGES: [&str; 5] = [
    "hip-runtime-amd=6.3.3",
    "clang-19=19.1.7",
    "clang-tools=19.1.7",
    "lld=19.1.7",
    "rocm-device-libs=6.4.3",
];

pub fn prefix() -> Result<PathBuf> {
    install("rocm-6.3.3", "ROCm 6.3.3 and a HIP compiler", &PACKAGES)
}

pub fn install(name: &str, what: &str, packages: &[&str]) -> Result<PathBuf> {
    made_once(name, &packages.join(" "), |prefix| {
        eprintln!("Installing {what} from conda-forge into {}", prefix.display());
        let cache = prefix.with_added_extension("cache");
        let has_micromamba = run(Command::new("micromamba").arg("--version")).is_ok();
        if has_micromamba {
            with_micromamba(prefix, &cache, packages)
        } else {
            with_rattler(prefix, &cache, packages)
        }?;
        Ok(std::fs::remove_dir_all(cache)?)
    })
}

fn with_micromamba(prefix: &Path, cache: &Path, packages: &[&str]) -> Result<String> {
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    run(create.arg("--root-prefix").arg(cache).arg("--prefix").arg(prefix).args(packages))
}

/// Rattler is the conda project's own installer library, and needs only Python.
fn with_rattler(prefix: &Path, cache: &Path, packages: &[&str]) -> Result<String> {
    let site = cache.join("python");
    run(Command::new("python3").args(["-m", "pip", "install", "py-rattler==0.30.0", "--target"]).arg(&site))?;
    let script = repository().join("tests/testbed/install_conda.py");
    run(Command::new("python3").env("PYTHONPATH", site).arg(script).arg(prefix).arg(cache).args(packages))
}

/// A Python with PyTorch for the CPU, which is here for `torchrun`.
pub fn pytorch() -> Result<PathBuf> {
    install("pytorch", "PyTorch", &["pytorch-cpu", "libblas=*=*openblas"])
}

pub fn valgrind() -> Result<PathBuf> {
    Ok(install("valgrind", "Valgrind", &["valgrind"])?.join("bin/valgrind"))
}

/// A C compiler that links against glibc 2.`minor`.
pub fn old_glibc_compiler(minor: u32) -> Result<PathBuf> {
    let packages = ["gcc_impl_linux-64=13", &format!("sysroot_linux-64=2.{minor}")];
    let prefix = install("old-glibc", "an older C library", &packages)?;
    // These would make every binary look for libraries in the prefix.
    for release in prefix.join("lib/gcc/x86_64-conda-linux-gnu").read_dir()? {
        _ = std::fs::remove_file(release?.path().join("specs"));
    }
    Ok(prefix.join("bin/x86_64-conda-linux-gnu-cc"))
}
