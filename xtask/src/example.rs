//! Runs a training loop under rocmtop, on the real GPU if there is one and otherwise on the virtual one, and
//! compiles the tutorial's.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::{Build, Runtime, products, real_gpu_architecture};

pub fn run(rocmtop_options: &[OsString], program_arguments: &[OsString]) -> Result<()> {
    let real_gpu = real_gpu_architecture();
    let runtime = choose_runtime(real_gpu.is_some())?;
    let build = Build::hip_program("assets/examples/training_loop.hip");
    let program = build.architecture(real_gpu.as_deref().unwrap_or("gfx90a")).on(&runtime)?;
    eprintln!("Building rocmtop (a few minutes the first time)");
    let products = products()?;

    let mut rocmtop = Command::new(&products.rocmtop);
    match real_gpu {
        Some(architecture) => eprintln!("Running on this machine's {architecture}"),
        None => {
            eprintln!("No usable AMD GPU here: running on the virtual GPU");
            rocmtop.env("LD_PRELOAD", &products.vgpu);
        }
    }
    rocmtop.args(rocmtop_options).arg("--").arg(program).args(program_arguments);
    Err(rocmtop.exec().into())
}

/// Compiles a HIP source with lines, for the GPU that [`run`] would use, into a program beside it.
pub fn build(source: &Path) -> Result<()> {
    ensure!(
        source.is_file() && source.extension().is_some_and(|extension| extension == "hip"),
        "{} is not a HIP source; name a file that ends in .hip",
        source.display()
    );
    let real_gpu = real_gpu_architecture();
    let runtime = choose_runtime(real_gpu.is_some())?;
    let path = std::path::absolute(source)?;
    let build = Build::hip_program(path.to_str().context("the source's path is not UTF-8; rename it")?);
    let built = build.with_lines().architecture(real_gpu.as_deref().unwrap_or("gfx90a")).on(&runtime)?;
    let program = source.with_extension("");
    let copied = fs::copy(&built, &program);
    // The test bed would reuse this build after a change to one of the user's own headers.
    fs::remove_dir_all(built.parent().context("a build has a directory")?)?;
    copied.map(drop).with_context(|| format!("cannot write {}", program.display()))
}

fn choose_runtime(has_real_gpu: bool) -> Result<Runtime> {
    if let Some(chosen) = Runtime::chosen()? {
        return Ok(chosen);
    }
    if has_real_gpu && let Ok(installed) = Runtime::at(Path::new("/opt/rocm")) {
        return Ok(installed);
    }
    Runtime::rocm_6_3()
}
