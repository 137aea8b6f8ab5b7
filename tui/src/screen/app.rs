//! The screen's loop. It runs the hub, keeps the model up to date, draws it, and carries out what keys ask
//! for.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossterm::event::{Event, KeyEventKind};
use ratatui::Frame;
use rocmtop_recorder::report::Analysis;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::code_builder::CodeBuilder;
use super::controller::Controller;
use super::drawn::Drawn;
use super::layout;
use super::model::context::{Context, Subject};
use super::model::figures::{Figures, Period};
use super::model::kernel_details::KernelDetails;
use super::terminal::{self, Screen};
use super::theme::Appearance;
use super::thread_trace::ThreadTrace;
use super::throttle::Throttle;
use super::ui_state::Mode;
use super::view::{CODE, Effect, GPUS, KERNELS, Needs, Shown};
use crate::state::hub::Hub;
use crate::state::recording::Begin;
use crate::state::timeline::{Timeline, TimelineFetch};
use crate::system::clock::now_ns;

const FRAME_PERIOD: Duration = Duration::from_millis(100);
/// The screen is drawn at least this often, even if nothing is new.
const IDLE_REDRAW_PERIOD: Duration = Duration::from_secs(1);
/// A key that is held down keeps the figures from changing for this long at most.
const MAX_TIME_OF_ANSWERS: Duration = Duration::from_millis(300);
/// How long a program has to end after SIGTERM, before it gets SIGKILL.
const TERMINATE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long probes take operators with their shapes when the user asks for them.
const OPERATORS_TIME: Duration = Duration::from_secs(3);

/// Each kind of work takes at most one part in this many of a core; see [`Throttle::run`].
const FIGURES_SLOWDOWN: u32 = 20;
const KERNEL_DETAILS_SLOWDOWN: u32 = 200;
const ANALYSIS_SLOWDOWN: u32 = 2000;
/// Past this many kernel names, the figures change a few times a second instead of in every frame.
const MANY_NAMES: usize = 2000;
const MANY_NAMES_SLOWDOWN: u32 = 600;
/// Past this many processes the analysis takes longer than a key may wait, and so it waits for a pause between keys.
const MANY_PROCESSES: usize = 2000;
const PAUSE_BETWEEN_KEYS: Duration = Duration::from_secs(2);
/// The figures have at least this many kernels in any view, so that in most runs no key has to fetch the rest.
const MIN_KERNELS: usize = 64;

pub struct Options {
    pub subject: Subject,
    pub appearance: Appearance,
    /// The timeline of files, which is built while they are read.
    pub timeline: Option<Timeline>,
    /// Whether to begin with the machine's processes, and let the user pick one.
    pub can_pick_process: bool,
    /// Whether a process that is picked gets the probe if it has none.
    pub may_inject: bool,
    /// AMD's decoder for thread traces, or its directory.
    pub decoder: Option<PathBuf>,
}

/// Why the screen was closed.
#[derive(Clone, Copy)]
pub enum Ending {
    Quit,
    Signal(i32),
    /// The user wants to see this process alone.
    Picked(u32),
}

impl Ending {
    pub fn status(self) -> u8 {
        match self {
            Self::Quit | Self::Picked(_) => 0,
            Self::Signal(number) => 128 + number as u8,
        }
    }
}

/// Takes over the terminal, and runs the hub until the user quits or a signal arrives.
pub async fn run(hub: &mut Hub, options: Options) -> Result<Ending> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut screen = Screen::open(options.appearance)?;
    let mut events = terminal::events();
    let mut frames = tokio::time::interval(FRAME_PERIOD);
    frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);

    let mut app = App::new(hub, options);
    app.refresh();
    // This is `None` while a redraw is owed.
    let mut drawn_at: Option<Instant> = None;
    loop {
        tokio::select! {
            biased;
            _ = hangup.recv() => return Ok(Ending::Signal(libc::SIGHUP)),
            _ = interrupt.recv() => return Ok(Ending::Signal(libc::SIGINT)),
            _ = terminate.recv() => return Ok(Ending::Signal(libc::SIGTERM)),
            event = events.recv() => {
                let Some(event) = event else { return Ok(Ending::Signal(libc::SIGHUP)) };
                if let Some(ending) = app.handle(event) {
                    return Ok(ending);
                }
                drawn_at = None;
                frames.reset_immediately();
            }
            _ = frames.tick() => {
                app.announce_finished_recordings();
                if app.has_stopped_program() {
                    return Ok(Ending::Quit);
                }
                if let Some(message) = app.thread_trace.poll(app.hub) {
                    app.controller.ui.show_message(message);
                    drawn_at = None;
                }
                if app.refresh() || drawn_at.is_none_or(|at| at.elapsed() > IDLE_REDRAW_PERIOD) {
                    drawn_at = Some(Instant::now());
                    screen.draw(|frame| app.draw(frame))?;
                }
            }
            () = app.hub.step() => {}
        }
    }
}

struct App<'a> {
    hub: &'a mut Hub,
    subject: Subject,
    controller: Controller,
    figures: Figures,
    /// During a pause, the figures of the period that is not shown.
    other_period: Option<Figures>,
    context: Context,
    drawn: Drawn,
    thread_trace: ThreadTrace,
    code_builder: CodeBuilder,
    figures_throttle: Throttle,
    analysis_throttle: Throttle,
    kernel_details_throttle: Throttle,
    /// Whether the run was over when the figures were last refreshed.
    was_over: bool,
    /// Whether the next frame answers a key or the mouse.
    owes_answer: bool,
    /// When the last frame was made that was not such an answer.
    regular_frame_at: Instant,
    last_key_at: Option<Instant>,
    wants_new_timeline: bool,
    /// Whether the timeline was fetched after the run's end, so that there can be no newer one.
    has_final_timeline: bool,
    /// How many finished recordings the user has been told of.
    announced_recordings: usize,
    /// When the program gets SIGKILL. This is set once the user has asked to stop it.
    kill_at: Option<Instant>,
}

impl<'a> App<'a> {
    fn new(hub: &'a mut Hub, options: Options) -> Self {
        let timeline = options.timeline.map_or(TimelineFetch::NotStarted, TimelineFetch::Ready);
        let context = Context {
            timeline,
            can_pick_process: options.can_pick_process,
            may_inject: options.may_inject,
            ..Context::default()
        };
        Self {
            hub,
            subject: options.subject,
            controller: Controller::new(if options.can_pick_process { GPUS } else { KERNELS }),
            figures: Figures::default(),
            other_period: None,
            context,
            drawn: Drawn::default(),
            thread_trace: ThreadTrace::new(options.decoder),
            code_builder: CodeBuilder::default(),
            figures_throttle: Throttle::default(),
            analysis_throttle: Throttle::default(),
            kernel_details_throttle: Throttle::default(),
            was_over: false,
            owes_answer: false,
            regular_frame_at: Instant::now(),
            last_key_at: None,
            wants_new_timeline: false,
            has_final_timeline: false,
            announced_recordings: 0,
            kill_at: None,
        }
    }

    fn needs(&self) -> Needs {
        self.controller.view().needs(&self.controller.ui, &self.figures)
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        match self.thread_trace.inspector() {
            Some(inspector) => inspector.draw(frame),
            None => layout::draw(frame, &self.controller, &self.figures, &self.context, &mut self.drawn),
        }
        self.controller.ui.terminal_height = frame.area().height.into();
    }

    fn handle(&mut self, event: Event) -> Option<Ending> {
        self.owes_answer = self.regular_frame_at.elapsed() < MAX_TIME_OF_ANSWERS;
        self.last_key_at = Some(Instant::now());
        if let Some(inspector) = self.thread_trace.inspector() {
            if !inspector.handle(event) {
                self.thread_trace.close();
            }
            return None;
        }
        // A key may move to any kernel, so all are fetched first. The timeline's keys cannot, and must stay
        // quick.
        if self.figures.omitted_kernels.count > 0 && !self.controller.ui.is_paused && !self.needs().timeline {
            self.figures = Figures::of(self.hub.profile(), self.controller.ui.period, usize::MAX);
        }
        let shown = Shown { figures: &self.figures, context: &self.context, drawn: &self.drawn };
        let effect = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.controller.handle_key(key, shown),
            Event::Mouse(mouse) => self.controller.handle_mouse(mouse, shown),
            _ => None,
        };
        self.figures_throttle.end_pause();
        if self.figures.omitted_kernels.count > 0 && self.needs().kernels > 0 {
            self.figures_throttle.invalidate();
        }
        self.perform(effect?)
    }

    fn perform(&mut self, effect: Effect) -> Option<Ending> {
        let ui = &mut self.controller.ui;
        match effect {
            Effect::Quit => return Some(Ending::Quit),
            Effect::PickProcess(pid) => return Some(Ending::Picked(pid)),
            Effect::StopProgram => {
                ui.show_message("stopping the program…");
                self.kill_at = Some(Instant::now() + TERMINATE_TIMEOUT);
                self.signal_program(Signal::TERM);
            }
            Effect::TogglePause => {
                self.other_period =
                    ui.is_paused.then(|| Figures::of(self.hub.profile(), ui.other_period(), usize::MAX));
            }
            Effect::SwitchPeriod => {
                if let Some(other) = &mut self.other_period {
                    std::mem::swap(other, &mut self.figures);
                }
            }
            Effect::Reset => {
                self.hub.reset_screen_figures();
                self.other_period = None;
            }
            Effect::ToggleRecording => self.toggle_recording(),
            Effect::TypeLine(line) => {
                if let Some(spool) = self.hub.program().and_then(|program| program.spool.as_ref()) {
                    spool.type_line(&line);
                }
            }
            Effect::TraceKernel(kernel) => ui.show_message(self.thread_trace.request(self.hub, &kernel)),
            Effect::TakeOperators if self.hub.has_probes() => {
                self.hub.take_operators(OPERATORS_TIME);
                let seconds = OPERATORS_TIME.as_secs();
                ui.show_message(format!(
                    "taking operators with their shapes for {seconds} s; view {CODE} shows them"
                ));
            }
            Effect::TakeOperators => ui.show_message("no process has started to use a GPU yet"),
            Effect::FetchTimeline => self.wants_new_timeline = true,
        }
        self.figures_throttle.invalidate();
        None
    }

    fn toggle_recording(&mut self) {
        if self.hub.recordings_mut().stop_shown() {
            return;
        }
        match self.hub.record(None, Begin::History(now_ns())) {
            Ok(()) => self.controller.ui.clear_message(),
            Err(error) => self.controller.ui.show_message(format!("{error:#}")),
        }
    }

    fn signal_program(&self, signal: Signal) {
        if let Some(program) = self.hub.program() {
            program.signal(signal);
        }
    }

    fn announce_finished_recordings(&mut self) {
        let finished = self.hub.recordings().finished();
        for path in &finished[self.announced_recordings..] {
            self.controller.ui.show_message(format!("recorded {}", path.display()));
        }
        self.announced_recordings = finished.len();
    }

    /// Whether the user has asked to stop the program, and it has ended. It is killed if it takes too long.
    fn has_stopped_program(&self) -> bool {
        let Some(kill_at) = self.kill_at else { return false };
        if kill_at <= Instant::now() {
            self.signal_program(Signal::KILL);
        }
        !self.hub.program_is_running()
    }

    /// Brings the model up to date, as far as the view needs it. Returns true if there is something new to
    /// draw.
    fn refresh(&mut self) -> bool {
        let mut has_changed = self.context.refresh(self.hub, &self.subject);
        has_changed |=
            self.context.refresh_echo(self.hub, matches!(self.controller.ui.mode, Mode::Typing(_)));
        let needs = self.needs();
        self.hub.machines().list_processes(needs.gpu_processes);
        if needs.timeline {
            has_changed |= self.context.timeline.is_pending();
            self.refresh_timeline();
        }
        self.refresh_kernel_details(&needs);
        let topic = needs.code.filter(|_| self.context.has_stacks);
        has_changed |=
            self.code_builder.refresh(self.hub, topic, self.controller.ui.is_paused, &mut self.context.code);
        if !self.controller.ui.is_paused {
            has_changed |= self.refresh_figures(needs.kernels.max(MIN_KERNELS));
        }
        has_changed |= self.figures.add_kernel_facts(self.hub.profile(), &self.drawn.kernels);
        if !std::mem::take(&mut self.owes_answer) {
            self.regular_frame_at = Instant::now();
        }
        self.controller.update_view(&self.context);
        has_changed
    }

    fn refresh_timeline(&mut self) {
        let context = &mut self.context;
        let is_wanted = std::mem::take(&mut self.wants_new_timeline);
        let is_final =
            context.is_over && (self.has_final_timeline || !self.hub.recordings().collects_exit_dumps());
        let can_fetch_newer = context.is_live && !is_final && !context.timeline.is_pending();
        if matches!(context.timeline, TimelineFetch::NotStarted) || (is_wanted && can_fetch_newer) {
            context.timeline =
                if context.is_live { TimelineFetch::of_probes(self.hub) } else { TimelineFetch::of_demo() };
            context.timeline_fetches += 1;
            self.has_final_timeline = context.is_over;
        }
        let was_pending = context.timeline.is_pending();
        context.timeline.poll(self.hub);
        if was_pending && !context.timeline.is_pending() {
            self.kernel_details_throttle.invalidate();
        }
    }

    /// During a pause, the details are worked out only when another kernel is chosen.
    fn refresh_kernel_details(&mut self, needs: &Needs) {
        let kernel = needs.kernel_details.as_ref();
        let context = &mut self.context;
        if context.kernel_details.as_ref().map(|details| &details.name) != kernel {
            self.kernel_details_throttle.invalidate();
        }
        if self.controller.ui.is_paused && !self.kernel_details_throttle.is_invalid() {
            return;
        }
        let profile = self.hub.profile();
        let timeline = context.timeline.ready();
        self.kernel_details_throttle.run(self.hub.revision(), KERNEL_DETAILS_SLOWDOWN, || {
            context.kernel_details = kernel.and_then(|name| KernelDetails::of(profile, name, timeline));
        });
    }

    /// Returns true if the figures or the analysis were worked out again.
    fn refresh_figures(&mut self, kernels: usize) -> bool {
        // The last few seconds of a run that is over are of little interest.
        if self.context.is_over && !self.was_over {
            let ui = &mut self.controller.ui;
            ui.period = Period::at_end_of(self.hub.profile());
            ui.has_steady_period = ui.period == Period::Steady;
            self.figures_throttle.invalidate();
            self.analysis_throttle.invalidate();
        }
        self.was_over = self.context.is_over;

        let profile = self.hub.profile();
        let revision = self.hub.revision();
        // With thousands of processes each of these takes tens of milliseconds, in which no key is read. So unless one has
        // been invalidated, it neither delays the answer to a key nor shares its frame with the other.
        let awaits_keys = profile.session.processes.len() > MANY_PROCESSES
            && self.last_key_at.is_some_and(|at| at.elapsed() < PAUSE_BETWEEN_KEYS);
        let has_analysed = (!(self.owes_answer || awaits_keys) || self.analysis_throttle.is_invalid())
            && self
                .analysis_throttle
                .run(revision, ANALYSIS_SLOWDOWN, || self.context.analysis = Analysis::of(&profile.session));
        if (self.owes_answer || has_analysed) && !self.figures_throttle.is_invalid() {
            return has_analysed;
        }
        let has_many_names = profile.session.names.kernels.all().len() > MANY_NAMES;
        let slowdown = if has_many_names { MANY_NAMES_SLOWDOWN } else { FIGURES_SLOWDOWN };
        self.figures_throttle.run(revision, slowdown, || {
            self.figures = Figures::of(profile, self.controller.ui.period, kernels)
        })
    }
}
