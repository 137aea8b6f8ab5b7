//! The GPUs view: the GPUs as their drivers report them, and the processes on them.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use crate::screen::drawn::Drawn;
use crate::screen::keys::{self, Action, Binding};
use crate::screen::model::context::Context;
use crate::screen::model::figures::Figures;
use crate::screen::panels::sensors;
use crate::screen::ui_state::{Mode, UiState};
use crate::screen::view::{Availability, Effect, Needs, Reply, Scene, Shown, View};
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::{draw_list, spread};
use crate::screen::widgets::panel::Panel;
use crate::screen::widgets::style::FAINT;
use crate::system::machine::{Access, GpuProcess, Machine};

const KEYS: &[Binding] = &[keys::ENTER.meaning("attach", "after a plain `rocmtop`, show this process alone")];
/// From this many columns on, there is room for PCI addresses.
const WIDTH_FOR_PCI: u16 = 100;

#[derive(Default)]
pub struct Gpus {
    /// For each line of the list of processes, its pid and whether it can be attached to.
    listed: Vec<(u32, Access)>,
}

/// The processes are listed only for this machine, and only once the view has asked for them.
fn processes(context: &Context) -> Option<&[GpuProcess]> {
    context.machines.iter().find_map(|machine| machine.processes.as_deref())
}

impl View for Gpus {
    fn draw(&self, frame: &mut Frame<'_>, area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        let machines = &scene.context.machines;
        let count: usize = machines.iter().map(|machine| machine.devices.len()).sum();
        let titles = columns(["Active", "Memory", "Power", "Temp", "Clock", "MemClock"].map(Into::into));
        let panel = Panel::new(format!("GPUs ({count})")).right(titles);
        let width = Panel::inside(area).width;
        let lines = device_lines(machines, width);
        let Some(processes) = processes(scene.context) else {
            drawn.last_line = lines.len().saturating_sub(area.height.saturating_sub(1).into());
            return panel.draw_with(
                frame,
                area,
                lines.into_iter().skip(scene.ui.scroll.min(drawn.last_line)),
            );
        };
        let devices_height = (lines.len().min(1000) as u16 + 1).min(area.height * 2 / 3);
        let [devices, list, advice] =
            Layout::vertical([Length(devices_height), Fill(1), Length(3)]).areas(area);
        panel.draw_with(frame, devices, lines);
        let titles = format!("{:<7}{:>8}  {:<11}Command", "GPUs", "Memory", "Probe");
        let list =
            Panel::new("Process").right(spread(&titles, "", width.saturating_sub(9))).draw(frame, list);
        let line = |index: usize| process_line(&processes[index], scene, width);
        let selected = draw_list(frame, list, processes.len(), scene.ui.scroll, drawn, line);
        let texts =
            advice_for(processes.get(selected), scene.context).into_iter().filter(|text| !text.is_empty());
        let position =
            (!processes.is_empty()).then(|| format!("Process {} of {}", selected + 1, processes.len()));
        Panel::new(position.unwrap_or_default()).draw_with(
            frame,
            advice,
            texts.map(|text| Line::styled(text, FAINT)),
        );
    }

    fn availability(&self, _: &Figures, context: &Context) -> Availability {
        Availability::listed_if(context.is_live)
    }

    fn keys(&self) -> &'static [Binding] {
        KEYS
    }

    fn act(&mut self, action: Action, ui: &mut UiState, shown: Shown<'_>) -> Reply {
        if action != Action::Enter || !shown.context.can_pick_process {
            return Reply::Unhandled;
        }
        match self.listed.get(ui.scroll.min(shown.drawn.last_line)) {
            Some(&(pid, Access::NoProbe)) if shown.context.may_inject => {
                ui.mode = Mode::AskingToInject(pid);
                Reply::Handled
            }
            Some(&(pid, Access::Attachable | Access::NoProbe)) => Reply::Effect(Effect::PickProcess(pid)),
            _ => Reply::Handled,
        }
    }

    fn update(&mut self, context: &Context) {
        self.listed = processes(context)
            .unwrap_or_default()
            .iter()
            .map(|process| (process.pid, process.access))
            .collect();
    }

    fn needs(&self, _: &UiState, _: &Figures) -> Needs {
        Needs { gpu_processes: true, ..Needs::default() }
    }

    fn works_without_probes(&self) -> bool {
        true
    }
}

fn columns([activity, memory, power, temperature, clock, memory_clock]: [String; 6]) -> String {
    format!("{activity:>7}{memory:>17}{power:>10}{temperature:>6}{clock:>8}{memory_clock:>9}")
}

fn device_lines(machines: &[Machine], width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for machine in machines {
        for device in &machine.devices {
            let name = if machines.len() > 1 {
                &machine.host
            } else {
                device.name.as_ref().unwrap_or(&device.architecture)
            };
            let name = format!("GPU{:<2} {}", device.index, format::model(name));
            let pci = device.pci.as_deref().filter(|_| width >= WIDTH_FOR_PCI).unwrap_or_default();
            lines.push(Line::raw(spread(&name, &format!("{pci}{}", columns(sensors::texts(device))), width)));
        }
    }
    if lines.is_empty() {
        lines.push(Line::styled(
            if machines.is_empty() { "reading…" } else { "The driver lists no GPU here." },
            FAINT,
        ));
    }
    lines
}

fn process_line(
    process: &GpuProcess,
    Scene { figures, context, .. }: Scene<'_>,
    width: u16,
) -> Line<'static> {
    let index_in_summary = process.key.as_ref().and_then(|key| {
        figures
            .summary
            .processes
            .iter()
            .position(|known| known.pid == key.pid && known.pid_namespace == key.pid_namespace)
    });
    // Where the driver does not say which GPUs a process uses, its probe may.
    let gpus: Vec<_> = match index_in_summary {
        Some(index) if process.gpus.is_empty() => {
            figures.gpus_of_processes[index].iter().map(u32::to_string).collect()
        }
        _ => process.gpus.iter().map(|(gpu, _)| gpu.to_string()).collect(),
    };
    let gpus = if gpus.is_empty() { format::UNKNOWN.into() } else { format::fit(&gpus.join(","), 7) };
    let memory = process.gpus.iter().map(|&(_, bytes)| bytes as f64).reduce(|sum, bytes| sum + bytes);
    let (access, style) = match process.access {
        Access::Attachable if index_in_summary.is_some() && !context.can_pick_process => {
            ("attached", Style::new())
        }
        Access::Attachable => ("attachable", Style::new().green()),
        Access::NoProbe => ("no probe", FAINT),
        Access::OtherUser => ("other user", FAINT),
    };
    let start = format!("{:>8} {gpus:<7}{:>8}  {access:<11}", process.pid, or_unknown(memory, format::bytes));
    let command = spread(&process.command, "", width.saturating_sub(start.len() as u16));
    Line::styled(start + &command, style)
}

/// Two lines on what can be done with the selected process.
fn advice_for(process: Option<&GpuProcess>, context: &Context) -> [&'static str; 2] {
    let can_pick = context.can_pick_process;
    const HOW_TO_START: &str = "Start it as `rocmtop -- PROGRAM`, or `rocmtop --headless -- PROGRAM`.";
    match process.map(|process| process.access) {
        None => ["No process uses a GPU. To watch one:", HOW_TO_START],
        Some(Access::NoProbe) if can_pick && context.may_inject => {
            ["", "Enter puts the probe into this process, after asking."]
        }
        Some(Access::NoProbe) if can_pick => {
            ["", "Enter shows what can be read of this process from outside."]
        }
        Some(Access::NoProbe) => ["", "`rocmtop PID` puts the probe into a running process."],
        Some(Access::OtherUser) => ["", "Only its own user and root can see whether it has the probe."],
        Some(Access::Attachable) if can_pick => {
            ["", "Enter shows this process alone. The other views show all attachable ones."]
        }
        Some(Access::Attachable) => ["", ""],
    }
}
