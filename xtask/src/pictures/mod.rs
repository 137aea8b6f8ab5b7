//! Makes the manual's pictures and the README's animation from real runs of rocmtop on a pseudo-terminal.

mod svg;

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rocmtop_e2e::{Glyph, Scene, Terminal};
use rocmtop_testbed::{Build, repository};

use self::svg::{DARK, LIGHT};

const SIZE: (u16, u16) = (110, 30);
/// A view has its figures this long after its key.
const SETTLING: Duration = Duration::from_millis(1200);
/// Each view has the keys that lead to it from the first one.
const VIEWS: [(&str, &str); 15] = [
    ("kernels", ""),
    ("kernel", "\r"),
    ("steps", "s"),
    ("idle", "2"),
    ("code", "f"),
    ("now", "3"),
    ("timeline", "4"),
    ("split", "5"),
    ("api", "6"),
    ("ranges", "7"),
    ("memory", "m"),
    ("gpus", "8"),
    ("notes", "9"),
    ("output", "0"),
    ("help", "?"),
];

/// Leaves any dialog, and goes to the first view and from there on by `keys`.
fn show(terminal: &mut Terminal, keys: &str) {
    terminal.press(&format!("11{keys}"));
    sleep(SETTLING);
    if keys == "4" {
        // The worst gap, with a few steps around it, says more than the whole run does.
        terminal.press("n");
        sleep(SETTLING / 2);
    }
}

/// Shrinks the empty part of each panel to one line.
fn without_empty_space(mut lines: Vec<Vec<Glyph>>) -> Vec<Vec<Glyph>> {
    let is_empty = |line: &[Glyph]| line.iter().all(|glyph| [' ', '│'].contains(&glyph.symbol));
    lines.dedup_by(|a, b| is_empty(a) && is_empty(b));
    lines
}

fn save(terminal: &Terminal, paper: svg::Paper, directory: &Path, name: &str) -> Result<()> {
    let path = directory.join(format!("{name}.svg"));
    std::fs::write(&path, svg::picture(without_empty_space(terminal.glyphs()), paper))?;
    println!("{}", path.display());
    Ok(())
}

/// Draws every view at two sizes, for looking them over. `arguments` are rocmtop's.
pub fn of_every_view(directory: &Path, arguments: &[String]) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let paper = if arguments.contains(&"light") { LIGHT } else { DARK };
    let scene = Scene::any();
    for size @ (columns, rows) in [(80, 24), (160, 45)] {
        let mut terminal = Terminal::open(&scene, size, &arguments);
        terminal.wait_for(&["Kernels ("]);
        for (name, keys) in VIEWS {
            show(&mut terminal, keys);
            save(&terminal, paper, directory, &format!("{name}-{columns}x{rows}"))?;
        }
    }
    Ok(())
}

pub fn of_manual() -> Result<()> {
    let directory = repository().join("docs/pictures");
    std::fs::create_dir_all(&directory)?;
    of_example(&directory)?;
    of_job(&directory)?;
    of_recording(&directory)
}

fn of_recording(directory: &Path) -> Result<()> {
    const FILE: &str = "llama-h200.rocmtop";
    let scene = Scene::any();
    std::fs::copy(repository().join("assets").join(FILE), scene.path(FILE))?;
    for (name, size, options, keys) in [
        ("h200", (150, 42), &[][..], ""),
        ("ranges", SIZE, &[], "7"),
        ("steps", SIZE, &["--step", "forward"], "s"),
    ] {
        let mut terminal = Terminal::open(&scene, size, &[options, &[FILE]].concat());
        terminal.wait_for(&["Kernels ("]);
        show(&mut terminal, keys);
        save(&terminal, DARK, directory, name)?;
    }
    Ok(())
}

/// Ends the program with rocmtop, since dropping the terminal would leave it running.
fn stop(mut terminal: Terminal) {
    terminal.press("11qs");
    terminal.exit_status();
}

/// Builds a program in the scene's own directory, so that no picture has a path of the checkout.
fn build_here(scene: &Scene, source: &str) -> Result<String> {
    let name = Path::new(source).file_stem().unwrap_or_default().display().to_string();
    let build = Build::hip_program(source).with_lines().with_relative_paths();
    std::fs::copy(scene.build(build), scene.path(&name))?;
    scene.write(source, std::fs::read(repository().join(source))?);
    Ok(format!("./{name}"))
}

/// Records the tutorial's example, under a host name that is not this machine's.
pub fn record_demo() -> Result<()> {
    let mut scene = Scene::any();
    let program = build_here(&scene, "assets/examples/slow_training.hip")?;
    let renamed = r#"hostname demo && exec "$@""#;
    scene.wrapper =
        ["unshare", "--map-root-user", "--uts", "sh", "-c", renamed, "sh"].map(String::from).into();
    scene.run(&["rocmtop", "--headless", "--record", "demo.rocmtop", "--", &program, "600"]).succeeded();
    std::fs::copy(scene.path("demo.rocmtop"), repository().join("tui/demo.rocmtop"))?;
    Ok(())
}

fn of_example(directory: &Path) -> Result<()> {
    const FRAME: Duration = Duration::from_millis(400);
    let scene = Scene::any();
    let program = build_here(&scene, "assets/examples/slow_training.hip")?;
    let mut terminal = Terminal::open(&scene, SIZE, &["--", &program, "100000"]);
    terminal.wait_for(&["rocmtop"]);
    let mut screens = Vec::new();
    let mut still = 0;
    for (keys, frames) in [("", 16), ("j", 2), ("j", 2), ("2", 7), ("f", 5), ("b", 7)] {
        terminal.press(keys);
        for _ in 0..frames {
            sleep(FRAME);
            screens.push((terminal.glyphs(), FRAME));
        }
        if keys.is_empty() {
            terminal.wait_for(&["(slow_training.hip:"]);
            still = screens.len() - 1;
        }
    }
    std::fs::write(directory.join("demo.svg"), svg::animation(&screens, still, DARK))?;
    for (name, keys) in VIEWS.into_iter().filter(|(name, _)| !["steps", "ranges", "now"].contains(name)) {
        show(&mut terminal, keys);
        save(&terminal, DARK, directory, name)?;
    }
    stop(terminal);
    Ok(())
}

fn of_job(directory: &Path) -> Result<()> {
    let mut scene = Scene::any();
    scene.set("VGPU_COUNT", "8");
    let program = build_here(&scene, "tests/programs/ranks.hip")?;
    for (name, mode, keys, sign) in
        [("ranks", "late 1", "", "odd one"), ("now", "hang 5", "3", "holds the others up")]
    {
        scene.write(
            "job.sh",
            format!("for rank in $(seq 0 7); do RANK=$rank ROCR_VISIBLE_DEVICES=$rank {program} {mode} >/dev/null & done; wait"),
        );
        let mut terminal = Terminal::open(&scene, SIZE, &["--", "sh", "job.sh"]);
        terminal.wait_for(&["Of 8 ranks", sign]);
        sleep(2 * SETTLING);
        show(&mut terminal, keys);
        save(&terminal, DARK, directory, name)?;
        stop(terminal);
    }
    Ok(())
}
