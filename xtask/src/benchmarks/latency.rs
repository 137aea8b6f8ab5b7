//! Measures how long a kernel takes to show on the screen, in a program that never synchronizes.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rocmtop_e2e::{Scene, Terminal};

const KERNELS: u64 = 100;

pub fn run() -> Result<()> {
    let scene = Scene::any();
    let fifo = scene.path("input").display().to_string();
    scene.run(&["mkfifo", &fifo]).succeeded();
    let script = format!("exec {} on-demand < {fifo}", scene.program("workloads"));
    let mut terminal = Terminal::open(&scene, (160, 45), &["--", "sh", "-c", &script]);
    let mut input = File::create(&fifo).with_context(|| format!("cannot open {fifo}"))?;
    terminal.wait_for(&["ready"]);
    terminal.press("w");
    let mut delays = Vec::new();
    for count in 1..=KERNELS {
        // The pauses are uneven, so that launches fall at every point of the probe's round and the screen's frame.
        std::thread::sleep(Duration::from_millis(100 + count * 37 % 110));
        let began = Instant::now();
        input.write_all(b"1\n")?;
        terminal.wait_for(&["beta", &format!(" {count} ")]);
        delays.push(began.elapsed().as_millis());
    }
    delays.sort_unstable();
    let median = delays[delays.len() / 2];
    let worst = delays[delays.len() - 1];
    println!(
        "From asking for a 1 µs kernel to seeing it, over {KERNELS} kernels: median {median} ms, worst {worst} ms"
    );
    Ok(())
}
