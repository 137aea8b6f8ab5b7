//! The wheel. It has no Python in it: pip copies the binary itself into the environment's `bin`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rocmtop_testbed::run;

use super::contents::{BINARY, Contents, LICENCE, NOTICES, put, relocate};
use super::{AUTHORS, DESCRIPTION, SUMMARY, VERSION};
use crate::portable::GLIBC_MINOR;

/// On PyPI, `rocmtop` is another project.
pub const NAME: &str = "rocmtop-gpu";
/// The Python Packaging Authority's own tool writes the archive and its list of hashes.
const PACKER: &str = "wheel==0.48.0";

pub fn pack(contents: &Contents, output: &Path) -> Result<PathBuf> {
    let scratch = tempfile::tempdir()?;
    let [stage, tools] = ["stage", "tools"].map(|name| scratch.path().join(name));
    let stem = format!("{}-{VERSION}", NAME.replace('-', "_"));
    let tag = format!("py3-none-manylinux_2_{GLIBC_MINOR}_x86_64");

    let info = stage.join(format!("{stem}.dist-info"));
    let prefix = stage.join(format!("{stem}.data/data"));
    contents.write(&prefix)?;
    relocate(&prefix.join(BINARY), &prefix.with_file_name("scripts/rocmtop"))?;
    relocate(&prefix.join(LICENCE), &info.join("licenses/LICENSE"))?;
    relocate(&prefix.join(NOTICES), &info.join("licenses/THIRD-PARTY-NOTICES"))?;
    put(&info.join("METADATA"), metadata())?;
    put(
        &info.join("WHEEL"),
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n"),
    )?;

    run(Command::new("python3").args(["-m", "pip", "install", PACKER, "--target"]).arg(&tools))?;
    let mut packer = Command::new("python3");
    packer.env("PYTHONPATH", tools).env("SOURCE_DATE_EPOCH", &contents.time);
    run(packer.args(["-m", "wheel", "pack", "--dest-dir"]).arg(output).arg(stage))?;
    let wheel = output.join(format!("{stem}-{tag}.whl"));
    ensure!(wheel.exists(), "{PACKER} did not write {}", wheel.display());
    Ok(wheel)
}

fn metadata() -> String {
    format!(
        "\
Metadata-Version: 2.4
Name: {NAME}
Version: {VERSION}
Summary: {SUMMARY}
Author: {AUTHORS}
Keywords: gpu,rocm,hip,cuda,profiler
License-Expression: {licence}
License-File: LICENSE
License-File: THIRD-PARTY-NOTICES
Classifier: Environment :: Console
Classifier: Environment :: GPU
Classifier: Operating System :: POSIX :: Linux
Classifier: Programming Language :: Rust
Classifier: Topic :: System :: Monitoring
Description-Content-Type: text/markdown

# rocmtop

{DESCRIPTION}

```sh
rocmtop 4242                 # a job that is already running
rocmtop -- python train.py   # launch one
rocmtop --demo               # see the screen; needs no GPU
rocmtop doctor               # check what works on this machine
```

This package installs the command `rocmtop`, its manual page and its completions. It has no Python module.
It is not related to the package called `rocmtop`.
",
        licence = env!("CARGO_PKG_LICENSE")
    )
}
