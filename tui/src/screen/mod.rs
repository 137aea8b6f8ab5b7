//! The live screen: its loop, and the terminal.

mod figures;
mod format;
mod keys;
mod rows;
mod state;
mod terminal_text;
#[cfg(test)]
mod tests;
mod view;

use std::io::{BufWriter, Stdout};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use crossterm::event::{self, Event, KeyEventKind};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use rocmtop_protocol::now_ns;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

pub use self::figures::Title;
use self::figures::{Context, Figures};
use self::state::{Effect, Span, State};
use crate::hub::Hub;
use crate::recording::{Purpose, Reach};

const FRAME: Duration = Duration::from_millis(60);
/// How long a program may take to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Ending {
    Quit,
    Signal(i32),
}

impl Ending {
    pub fn status(self) -> u8 {
        match self {
            Self::Quit => 0,
            Self::Signal(number) => 128 + number as u8,
        }
    }
}

/// Gives the terminal back when dropped, and before a panic's message is printed.
struct Screen(std::mem::ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

fn restore_terminal() {
    _ = terminal::disable_raw_mode();
    _ = crossterm::execute!(std::io::stdout(), LeaveAlternateScreen, crossterm::cursor::Show);
}

impl Screen {
    fn open() -> Result<Self> {
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            print_panic(panic);
        }));
        let terminal =
            Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, std::io::stdout())))?;
        terminal::enable_raw_mode()?;
        // Never dropped, because its destructor panics if the terminal has hung up.
        let screen = Self(std::mem::ManuallyDrop::new(terminal));
        crossterm::execute!(std::io::stdout(), EnterAlternateScreen)?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Reads the keyboard on a thread, which ends with the terminal or with the receiver.
fn keyboard() -> mpsc::UnboundedReceiver<Event> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || -> std::io::Result<()> {
        while !sender.is_closed() {
            if event::poll(Duration::from_millis(100))? {
                _ = sender.send(event::read()?);
            }
        }
        Ok(())
    });
    receiver
}

struct App<'a> {
    hub: &'a mut Hub,
    title: Title,
    state: State,
    figures: Figures,
    /// While paused, the figures of the span that is not shown.
    other_span: Option<Figures>,
    /// Many thousands of names take a while to sum up, so that is done less often.
    next_figures: Instant,
    was_over: bool,
    /// How many finished recordings the user has been told of.
    recordings_told: usize,
    kill_at: Option<Instant>,
}

pub async fn run(hub: &mut Hub, title: Title) -> Result<Ending> {
    let [mut hangup, mut interrupt, mut terminate] =
        [signal(SignalKind::hangup())?, signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    let mut screen = Screen::open().context("cannot use the terminal; --summary needs none")?;
    let (mut keys, state) = (keyboard(), State::default());
    let figures = Figures::of(hub, state.span);
    let mut app = App {
        hub,
        title,
        state,
        figures,
        other_span: None,
        next_figures: Instant::now(),
        was_over: false,
        recordings_told: 0,
        kill_at: None,
    };
    let mut frames = tokio::time::interval(FRAME);
    frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut context = Context::default();
    loop {
        tokio::select! {
            biased;
            _ = hangup.recv() => return Ok(Ending::Signal(libc::SIGHUP)),
            _ = interrupt.recv() => return Ok(Ending::Signal(libc::SIGINT)),
            _ = terminate.recv() => return Ok(Ending::Signal(libc::SIGTERM)),
            event = keys.recv() => {
                let Some(event) = event else { return Ok(Ending::Signal(libc::SIGHUP)) };
                if let Event::Key(key) = event
                    && key.kind != KeyEventKind::Release
                    && let Some(effect) = app.state.press(key, &app.figures, &context)
                    && app.perform(effect)
                {
                    return Ok(Ending::Quit);
                }
                frames.reset_immediately();
            }
            _ = frames.tick() => {
                if app.keep_time() {
                    return Ok(Ending::Quit);
                }
                context.refresh(app.hub, &app.title);
                app.refresh_figures(&context);
                screen.0.draw(|frame| view::draw(frame, &app.state, &app.figures, &context))?;
            }
            () = app.hub.step() => {}
        }
    }
}

impl App<'_> {
    /// True to quit.
    fn perform(&mut self, effect: Effect) -> bool {
        self.next_figures = Instant::now();
        match effect {
            Effect::Quit => return true,
            Effect::StopProgram => {
                self.hub.program.iter().for_each(|program| program.signal(Signal::TERM));
                self.kill_at = Some(Instant::now() + GRACE);
                self.state.tell("stopping the program…");
            }
            Effect::Pause => {
                self.other_span = self.state.paused.then(|| Figures::of(self.hub, self.state.span.other()))
            }
            Effect::SwitchSpan => {
                self.other_span.iter_mut().for_each(|other| std::mem::swap(other, &mut self.figures))
            }
            Effect::Reset => {
                self.hub.live.iter_mut().for_each(|live| live.reset());
                self.other_span = None;
            }
            Effect::Record if let Some(own) = self.hub.own_recording() => {
                _ = self.hub.recordings[own].stop_at.get_or_insert(now_ns())
            }
            Effect::Record => match self.hub.record(None, Purpose::Asked, Reach::Past(now_ns())) {
                Ok(()) => self.state.forget_message(),
                Err(error) => self.state.tell(format!("{error:#}")),
            },
            Effect::Type(line) => self
                .hub
                .program
                .iter()
                .flat_map(|program| &program.spool)
                .for_each(|spool| spool.type_line(&line)),
        }
        false
    }

    /// Does what has come due. True to quit.
    fn keep_time(&mut self) -> bool {
        let now = Instant::now();
        for path in
            &self.hub.recorded[std::mem::replace(&mut self.recordings_told, self.hub.recorded.len())..]
        {
            self.state.tell(format!("recorded {}", path.display()));
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            self.hub.program.iter().for_each(|program| program.signal(Signal::KILL));
        }
        self.kill_at.is_some() && !self.hub.program_is_running()
    }

    fn refresh_figures(&mut self, context: &Context) {
        if self.state.paused {
            return;
        }
        // The last few seconds of a run that is over are of little interest.
        if context.is_over != std::mem::replace(&mut self.was_over, context.is_over) && context.is_over {
            (self.state.span, self.next_figures) = (Span::Whole, Instant::now());
        }
        let began = Instant::now();
        if began >= self.next_figures {
            self.figures = Figures::of(self.hub, self.state.span);
            self.next_figures = began + 10 * began.elapsed();
        }
    }
}
