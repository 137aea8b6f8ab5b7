//! `cargo example [ROCMTOP OPTIONS] [-- STEPS]`: a training loop under rocmtop, on the real GPU if there is
//! one and else on the virtual one.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rocmtop_testbed::{Build, Runtime, products, real_gpu_architecture};

fn main() -> Result<()> {
    let real_gpu = real_gpu_architecture();
    let installed = real_gpu.as_ref().and_then(|_| Runtime::at(Path::new("/opt/rocm")).ok());
    let runtime = Runtime::chosen()?.or(installed).map_or_else(Runtime::rocm_6_3, Ok)?;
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
    let mut arguments = std::env::args_os().skip(1);
    rocmtop.args(arguments.by_ref().take_while(|argument| argument != "--"));
    Err(rocmtop.arg("--").arg(program).args(arguments).exec().into())
}
