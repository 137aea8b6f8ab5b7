//! Takes over the terminal, and restores it afterwards.

use std::io::{BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::time::Duration;

use anyhow::{Context, Result};
use crossterm::event::{self, Event};
use crossterm::style::Print;
use crossterm::terminal::{self, EnterAlternateScreen};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};
use tokio::sync::mpsc;

use super::theme::Appearance;
use crate::system::fatal_signals;

/// This asks for clicks and the wheel, in the SGR encoding. crossterm's own command also asks for every
/// movement.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
/// This resets the colours, turns the mouse off, leaves the alternate screen and shows the cursor.
const RESTORE: &str = "\x1b[0m\x1b[?1006l\x1b[?1000l\x1b[?1049l\x1b[?25h";
/// This holds a whole frame, so that the terminal gets it in one write.
const BUFFER_BYTES: usize = 1 << 16;

/// The terminal is restored when this is dropped, before a panic's message is printed, and before a signal kills us.
pub struct Screen {
    /// This is never dropped, because its destructor panics if the terminal has hung up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    appearance: Appearance,
}

fn restore() {
    _ = terminal::disable_raw_mode();
    _ = crossterm::execute!(std::io::stdout(), Print(RESTORE));
    fatal_signals::disarm();
}

impl Screen {
    pub fn open(appearance: Appearance) -> Result<Self> {
        Self::take_over(appearance).context("cannot use the terminal; --summary needs none")
    }

    fn take_over(appearance: Appearance) -> Result<Self> {
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            print_panic(panic);
        }));
        let terminal =
            Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(BUFFER_BYTES, std::io::stdout())))?;
        fatal_signals::arm(RESTORE);
        terminal::enable_raw_mode()?;
        let screen = Self { terminal: ManuallyDrop::new(terminal), appearance };
        let mouse = if appearance.uses_mouse { MOUSE_ON } else { "" };
        crossterm::execute!(std::io::stdout(), EnterAlternateScreen, Print(mouse))?;
        Ok(screen)
    }

    /// Shows what `draw` draws, adapted to the theme.
    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> Result<()> {
        self.terminal.draw(|frame| {
            draw(frame);
            self.appearance.apply(frame.buffer_mut());
        })?;
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Reads keys and clicks on a thread, which ends when the terminal hangs up or the receiver is dropped.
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
