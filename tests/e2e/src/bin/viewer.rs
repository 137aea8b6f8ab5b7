//! `cargo viewer`: what the screen costs with 10,000 kernel names, and how quickly a timeline of ten million events
//! answers a key.
//!
//! No program here has so many kernels, so this process plays the probe, with the probe's own aggregator.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use rocmtop_e2e::{Scene, Terminal};
use rocmtop_protocol::process::{ProcessKey, stat_field};
use rocmtop_protocol::*;

const NAMES: u64 = 10_000;
const ROUND_NS: u64 = 50_000_000;
const MEASURED: Duration = Duration::from_secs(20);

fn send(viewer: &mut UnixStream, messages: impl IntoIterator<Item = Message>) -> std::io::Result<()> {
    let mut bytes = Vec::new();
    messages.into_iter().for_each(|message| wire::encode(&message, &mut bytes).unwrap());
    viewer.write_all(&bytes)
}

/// Runs the names in turn, each for a time that varies, until the viewer hangs up.
fn play_probe(mut viewer: UnixStream, launches_per_second: u64) -> std::io::Result<()> {
    let name = |id: Id| {
        format!("Cijk_Alik_Bljk_BBS_BH_Bias_SAV_UserArgs_MT{}x{}x64_MI16x16x1_SN_LDSB1", id / 100, id % 100)
    };
    let symbols: Vec<_> =
        (0..NAMES as Id).map(|id| Definition::Symbol { id, name: name(id), registers: None }).collect();
    let (key, mut at) = (ProcessKey::read(Path::new("/proc/self"))?, now_ns());
    viewer.write_all(&wire::greeting())?;
    send(
        &mut viewer,
        [
            Message::Hello(Hello { key, command: "names".into(), rank: None, since: at }),
            Message::Definitions(symbols),
        ],
    )?;
    let (mut aggregator, mut launched, period_ns) =
        (Aggregator::new(None), 0_u64, 1_000_000_000 / launches_per_second);
    loop {
        std::thread::sleep(Duration::from_nanos(ROUND_NS));
        while at + period_ns < now_ns() {
            let time = Interval::new(
                at,
                at + period_ns / 4 + launched.wrapping_mul(2_654_435_761) % (period_ns / 2),
            );
            aggregator.add(&Event::Kernel(Kernel {
                symbol: (launched % NAMES) as Id,
                time,
                ..Kernel::default()
            }));
            (launched, at) = (launched + 1, at + period_ns);
        }
        aggregator.add(&Event::Progress { track: Track::Kernels(0), until: at });
        let (mut update, busy) = aggregator.take();
        let supplement = Message::Supplement(Box::new(Supplement::take_from(&mut update.tallies)));
        let status = Message::Status(Status { at, ..Status::default() });
        send(
            &mut viewer,
            [
                Message::Busy(busy),
                supplement,
                Message::Update(Box::new(update)),
                Message::Now(Now::default()),
                status,
            ],
        )?;
    }
}

fn share_of_a_core(scene: &Scene, size: (u16, u16), launches_per_second: u64) -> f64 {
    let socket = scene.path(&format!("{launches_per_second}-{}.sock", size.0));
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || play_probe(listener.accept()?.0, launches_per_second));
    let terminal = Terminal::open(scene, size, &["--attach", socket.to_str().unwrap()]);
    terminal.wait_for(&[&format!("Kernels ({NAMES})")]);
    // Until the screen's window is full.
    std::thread::sleep(Duration::from_secs(10));
    let process = Path::new("/proc").join(terminal.child.process_id().unwrap().to_string());
    let ticks = || [14, 15].map(|field| stat_field(&process, field).unwrap()).iter().sum::<u64>();
    let before = ticks();
    std::thread::sleep(MEASURED);
    // Linux shows a hundred ticks a second.
    (ticks() - before) as f64 / MEASURED.as_secs_f64()
}

fn timeline(scene: &mut Scene) {
    let storm = scene.set("VGPU_NS_PER_GROUP", "0").unset("VGPU_LOG").program("launch_storm");
    scene.run(&["rocmtop", "--headless", "--record", "storm.rocmtop", "--", &storm, "5000000"]).succeeded();
    let began = Instant::now();
    let mut terminal = Terminal::open(scene, (200, 50), &["storm.rocmtop"]);
    terminal.wait_for(&["Kernels ("]);
    let opened = began.elapsed().as_secs_f64();
    terminal.press("4");
    let events = terminal.wait_for(&[" events"]).rsplit(", ").next().unwrap().trim().to_owned();
    let mut delays = Vec::new();
    for key in ["+".repeat(20), "lh".repeat(10), "n".repeat(10), "w+lll".repeat(10)].concat().chars() {
        let (before, began) = (terminal.text(), Instant::now());
        terminal.press(&key.to_string());
        while terminal.text() == before && began.elapsed().as_secs() < 1 {
            std::thread::sleep(Duration::from_micros(200));
        }
        delays.push(began.elapsed().as_secs_f64() * 1e3);
        std::thread::sleep(Duration::from_millis(30));
    }
    delays.sort_by(f64::total_cmp);
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", terminal.child.process_id().unwrap())).unwrap();
    let peak_kb: u64 =
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    let (median, worst) = (delays[delays.len() / 2], delays[delays.len() - 1]);
    println!("\nA timeline of {events} opens in {opened:.1} s and {} MB.", peak_kb * 1024 / 1_000_000);
    println!(
        "From a key to the screen, over {} keys: median {median:.1} ms, worst {worst:.1} ms.",
        delays.len()
    );
}

fn main() {
    let (mut scene, only) = (Scene::any(), std::env::args().nth(1));
    if only.as_deref() != Some("timeline") {
        println!("| Launches a second | 80×24 | 200×50 |\n|--:|--:|--:|");
        for rate in [2_000, 10_000, 50_000] {
            let [small, large] = [(80, 24), (200, 50)].map(|size| share_of_a_core(&scene, size, rate));
            println!("| {rate} | {small:.1} % | {large:.1} % |");
        }
    }
    if only.as_deref() != Some("names") {
        timeline(&mut scene);
    }
}
