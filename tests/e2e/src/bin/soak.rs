//! `cargo soak [MILLIONS]`: the probe's memory after 1 and 100 million launches, and then over so many million (a
//! thousand, unless given) with viewers coming and going.

use rocmtop_e2e::{Scene, soak};
use rocmtop_testbed::Runtime;

const MILLION: u64 = 1_000_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let millions: u64 = std::env::args().nth(1).map_or(Ok(1000), |text| text.parse())?;
    let mut scene = Scene::on(Runtime::chosen()?.map_or_else(Runtime::rocm_7_2, Ok)?);
    scene.unset("VGPU_LOG").set("VGPU_NS_PER_GROUP", "0");
    // The first run compiles HIP's own kernels, which takes 40 MiB more.
    scene.run(&[&scene.program("costs"), "soak"]).succeeded();
    let mut alone = scene.start(&[&scene.program("costs"), "soak"]);
    soak::launch(&mut alone, MILLION, MILLION);
    let bare = soak::resident_mib(&alone.pid());
    drop(alone);
    println!("The program alone takes {bare:.1} MiB on ROCm {}", scene.runtime.name);
    for (millions, has_visitors) in [(millions.min(100), false), (millions, true)] {
        println!(
            "\n| Launches{} | More in the program, MiB | The launcher, MiB |\n|--:|--:|--:|",
            if has_visitors { ", with viewers" } else { "" }
        );
        let steps: Vec<_> =
            [1, 4].into_iter().chain((1..millions / 5).map(|_| 5)).map(|step| step * MILLION).collect();
        soak::run(&scene, &steps, has_visitors, |soak::Reading { launches, program, launcher }| {
            if launches == MILLION || launches % (millions.div_ceil(50) * 5 * MILLION) == 0 {
                println!("| {} million | {:.1} | {launcher:.1} |", launches / MILLION, program - bare);
            }
        });
    }
    println!("\nEvery total was exact, and nothing was lost");
    Ok(())
}
