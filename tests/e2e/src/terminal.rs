//! Runs rocmtop on a real pseudo-terminal, and reads its screen through a terminal emulator.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::process::wait_until;
use crate::scene::Scene;

const HISTORY_ROWS: usize = 100;

/// One cell of the screen. Its colour is one of xterm's 256, or else the terminal's own.
pub struct Glyph {
    pub symbol: char,
    pub colour: Option<u8>,
    pub is_bold: bool,
    pub is_faint: bool,
    pub is_reversed: bool,
    pub is_underlined: bool,
}

impl Glyph {
    fn of(cell: &vt100::Cell) -> Self {
        Self {
            symbol: cell.contents().chars().next().unwrap_or(' '),
            colour: if let vt100::Color::Idx(index) = cell.fgcolor() { Some(index) } else { None },
            is_bold: cell.bold(),
            is_faint: cell.dim(),
            is_reversed: cell.inverse(),
            is_underlined: cell.underline(),
        }
    }
}

pub struct Terminal {
    pub child: Box<dyn Child + Send + Sync>,
    emulator: Arc<Mutex<vt100::Parser>>,
    keyboard: Box<dyn Write + Send>,
    /// Dropping this would hang the terminal up.
    _master: Box<dyn MasterPty + Send>,
}

impl Terminal {
    /// Starts rocmtop on a terminal of `size` columns and rows.
    pub fn open(scene: &Scene, size: (u16, u16), arguments: &[&str]) -> Self {
        Self::run(scene, size, &[&[Scene::rocmtop_path().to_str().unwrap()], arguments].concat())
    }

    /// Starts any command.
    pub fn run(scene: &Scene, (columns, rows): (u16, u16), words: &[&str]) -> Self {
        let pair =
            native_pty_system().openpty(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::new(words[0]);
        command.args(&words[1..]);
        command.env_clear();
        command.cwd(scene.path(""));
        for (name, value) in &scene.variables {
            command.env(name, value);
        }
        let child = pair.slave.spawn_command(command).unwrap();
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(
            rows.try_into().unwrap(),
            columns.try_into().unwrap(),
            HISTORY_ROWS,
        )));
        let mut output = pair.master.try_clone_reader().unwrap();
        let shared = Arc::clone(&emulator);
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self { child, emulator, keyboard: pair.master.take_writer().unwrap(), _master: pair.master }
    }

    pub fn pid(&self) -> String {
        self.child.process_id().unwrap().to_string()
    }

    pub fn text(&self) -> String {
        self.emulator.lock().unwrap().screen().contents()
    }

    /// Returns the oldest rows that have scrolled off the screen, as many as fit on it.
    pub fn scrolled_text(&self) -> String {
        let mut screen = self.emulator.lock().unwrap().screen().clone();
        screen.set_scrollback(HISTORY_ROWS);
        screen.contents()
    }

    pub fn is_on_alternate_screen(&self) -> bool {
        self.emulator.lock().unwrap().screen().alternate_screen()
    }

    pub fn reports_mouse(&self) -> bool {
        self.emulator.lock().unwrap().screen().mouse_protocol_mode() != vt100::MouseProtocolMode::None
    }

    pub fn hides_cursor(&self) -> bool {
        self.emulator.lock().unwrap().screen().hide_cursor()
    }

    /// Returns the screen row by row.
    pub fn glyphs(&self) -> Vec<Vec<Glyph>> {
        let emulator = self.emulator.lock().unwrap();
        let (screen, (rows, columns)) = (emulator.screen(), emulator.screen().size());
        let row =
            |row| (0..columns.get()).filter_map(|column| screen.cell(row, column)).map(Glyph::of).collect();
        (0..rows.get()).map(row).collect()
    }

    pub fn has_colour(&self) -> bool {
        self.glyphs().iter().flatten().any(|glyph| glyph.colour.is_some())
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for a line that holds all of `parts`, and returns it.
    #[track_caller]
    pub fn wait_for(&self, parts: &[&str]) -> String {
        let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
        wait_until(&format!("{parts:?} on the screen"), || {
            self.text().lines().find(has_all).map(String::from)
        })
    }

    #[track_caller]
    pub fn exit_status(&mut self) -> u32 {
        wait_until("rocmtop to end", || self.child.try_wait().unwrap()).exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the screen was:\n{}", self.text());
        }
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            _ = self.child.kill();
        }
    }
}
