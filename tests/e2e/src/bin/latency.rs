//! `cargo latency`: how long after its end on the device a kernel shows on the screen, in a program that
//! never synchronizes.

use std::time::{Duration, Instant};

use rocmtop_e2e::{Scene, Terminal};

const KERNELS: u64 = 100;

fn main() {
    let scene = Scene::any();
    let fifo = scene.path("input").display().to_string();
    scene.run(&["mkfifo", &fifo]).succeeded();
    let script = format!("exec {} on-demand < {fifo}", scene.program("workloads"));
    let mut terminal = Terminal::open(&scene, (120, 30), &["--", "sh", "-c", &script]);
    let Ok(mut input) = std::fs::File::create(&fifo) else { return eprintln!("cannot open {fifo}") };
    terminal.wait_for(&["ready"]);
    terminal.press("w");
    let mut delays = Vec::new();
    for count in 1..=KERNELS {
        // Uneven pauses, so that launches fall at every point of the probe's round and the screen's frame.
        std::thread::sleep(Duration::from_millis(100 + count * 37 % 110));
        let began = Instant::now();
        _ = std::io::Write::write_all(&mut input, b"1\n");
        terminal.wait_for(&["beta", &format!(" {count} ")]);
        delays.push(began.elapsed());
    }
    delays.sort();
    let [median, worst] = [delays.len() / 2, delays.len() - 1].map(|place| delays[place].as_millis());
    println!(
        "From asking for a 1 µs kernel to seeing it, over {KERNELS} kernels: median {median} ms, worst {worst} ms"
    );
}
