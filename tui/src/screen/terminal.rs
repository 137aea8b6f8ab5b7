//! Takes the terminal, and gives it back.

use std::io::{BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::time::Duration;

use anyhow::Result;
use crossterm::event::{self, Event};
use crossterm::style::Print;
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use tokio::sync::mpsc;

/// Clicks and the wheel, in the SGR encoding. crossterm's own command also asks for every movement.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

/// Gives the terminal back when dropped, and before a panic's message is printed.
pub struct Screen {
    /// Never dropped, because its destructor panics if the terminal has hung up.
    pub terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
}

fn restore() {
    _ = terminal::disable_raw_mode();
    _ = crossterm::execute!(
        std::io::stdout(),
        Print(MOUSE_OFF),
        LeaveAlternateScreen,
        crossterm::cursor::Show
    );
}

impl Screen {
    pub fn open(wants_mouse: bool) -> Result<Self> {
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            print_panic(panic);
        }));
        let terminal =
            Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, std::io::stdout())))?;
        terminal::enable_raw_mode()?;
        let screen = Self { terminal: ManuallyDrop::new(terminal) };
        crossterm::execute!(
            std::io::stdout(),
            EnterAlternateScreen,
            Print(if wants_mouse { MOUSE_ON } else { "" })
        )?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Reads keys and clicks on a thread, which ends with the terminal or with the receiver.
pub fn events() -> mpsc::UnboundedReceiver<Event> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || -> std::io::Result<()> {
        while !sender.is_closed() {
            if event::poll(Duration::from_millis(250))? && !sender.is_closed() {
                _ = sender.send(event::read()?);
            }
        }
        Ok(())
    });
    receiver
}
