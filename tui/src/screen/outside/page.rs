//! Lays a look out in lines. Each is safe to print, and no wider than the page.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use rocmtop_protocol::FrameKind;
use rocmtop_recorder::frames::{is_own, label};
use unicode_width::UnicodeWidthStr;

use crate::outside::{Look, ProcessLook, Queue, Thread};
use crate::screen::panels::{sensors, stacks};
use crate::screen::widgets::format::{self, UNKNOWN};
use crate::screen::widgets::sheet::Sheet;
use crate::screen::widgets::style::{FAINT, WARNING};

pub struct Page<'a> {
    pub look: &'a Look,
    /// Why the process is seen only from outside, unless the user asked for that.
    pub reason: Option<&'a str>,
    pub columns: u16,
    pub shows_libraries: bool,
}

impl Page<'_> {
    pub fn text(&self) -> String {
        self.sheet().into_lines().iter().map(|line| line.to_string().trim_end().to_owned() + "\n").collect()
    }

    pub(super) fn sheet(&self) -> Sheet {
        let mut sheet = Sheet::of_width(self.columns);
        if let Some(reason) = self.reason {
            reason.lines().for_each(|line| sheet.text(line, 0, WARNING));
        }
        sheet.text(&self.look.verdict(), 0, Style::new().bold());
        sheet.remark("This is one sample, taken from outside. Nothing is timed or counted.");
        for note in &self.look.notes {
            sheet.text(&format!("Note: {note}."), 0, WARNING);
        }
        if !self.look.gpus.is_empty() {
            sheet.line("");
        }
        for device in &self.look.gpus {
            let [activity, ..] = sensors::texts(device);
            let activity = (activity != UNKNOWN).then(|| format!("{activity} active"));
            let name = device.name.as_deref().map_or(device.architecture.as_str(), format::model);
            let parts =
                [Some(format!("GPU {}", device.index)), Some(name.into()), activity, sensors::brief(device)];
            self.add(&mut sheet, &parts.into_iter().flatten().collect::<Vec<_>>().join("  "), Style::new());
        }
        for process in &self.look.processes {
            self.add_process(&mut sheet, process);
        }
        sheet
    }

    fn width(&self) -> usize {
        self.columns.into()
    }

    fn add(&self, sheet: &mut Sheet, text: &str, style: Style) {
        sheet.line(Line::styled(format::fit(text, self.width()), style));
    }

    fn add_process(&self, sheet: &mut Sheet, process: &ProcessLook) {
        let on_gpus = process.gpu_memory.iter().flatten().map(|held| held.bytes as f64).reduce(|a, b| a + b);
        let memory = [(process.resident_bytes.map(|bytes| bytes as f64), "RAM"), (on_gpus, "GPU")];
        let memory: String = memory
            .into_iter()
            .filter_map(|(bytes, place)| Some(format!("  {place} {}", format::bytes(bytes?))))
            .collect();
        sheet.heading(
            &format!("Process {}  {}", process.pid, process.command),
            &format::fit(&memory, self.width()),
        );

        let queues = process.queues.iter().flatten();
        let (idle, others): (Vec<_>, Vec<_>) =
            queues.partition(|queue| queue.busy != Some(true) && queue.running.is_empty());
        others.iter().for_each(|queue| self.add_queue(sheet, queue));
        if !idle.is_empty() {
            let titles: Vec<_> = idle.iter().map(|queue| queue.title()).collect();
            self.add(sheet, &format!("Empty: {}", titles.join(", ")), FAINT);
        }

        let mut groups: Vec<(&Thread, usize)> = Vec::new();
        for thread in &process.threads {
            let is_alike = |other: &Thread| {
                (other.state, &other.wchan, &other.frames) == (thread.state, &thread.wchan, &thread.frames)
            };
            match groups.iter_mut().find(|(first, _)| is_alike(first) && first.tid != process.pid) {
                Some((_, others)) => *others += 1,
                None => groups.push((thread, 0)),
            }
        }
        for (thread, others) in groups {
            let others = if others > 0 { format!(" and {others} more") } else { String::new() };
            let unknown = if thread.native_frames_known { "" } else { "; its native stack is unknown" };
            let title =
                format!("Thread {} ({}){others}: {}{unknown}", thread.tid, thread.name, thread.state_text());
            self.add(sheet, &title, Style::new().bold());
            self.add_stack(sheet, thread, thread.tid == process.pid);
        }
    }

    fn add_queue(&self, sheet: &mut Sheet, queue: &Queue) {
        let title = queue.title().replacen('q', "Q", 1);
        self.add(
            sheet,
            &format!("{title}: {}, of {} packets so far", queue.backlog_text(), queue.submitted),
            Style::new().bold(),
        );
        let first = if queue.busy.is_some() { "running" } else { "running or ended" };
        let roles = std::iter::once(first).chain(std::iter::repeat("or"));
        for (role, name) in roles.zip(&queue.running).chain(queue.next.iter().map(|name| ("next", name))) {
            self.add(sheet, &format!("  {role:>7}  {}", format::short_name(name)), Style::new());
        }
    }

    /// Lists the frames, the innermost first. Unless all are wanted, those of libraries in a row share one line.
    fn add_stack(&self, sheet: &mut Sheet, thread: &Thread, is_main: bool) {
        let Thread { frames, source_lines, .. } = thread;
        let own_line = frames.own_line();
        let shows_all = self.shows_libraries;
        // A runtime's threads are many, and one that is not installed in a usual place passes for the user's code.
        let is_listed = |index: usize| {
            let frame = &frames[index];
            let is_called_python = frame.kind == FrameKind::Python && own_line < Some(index);
            is_called_python
                || (is_own(frame) && (frame.file.is_some() || (is_main && frame.function.is_some())))
        };
        let stands_alone = |index: usize| shows_all || is_listed(index) || own_line == Some(index);
        // What lies outside the user's code is how the thread was started.
        let first = (0..frames.len()).find(|&index| stands_alone(index)).unwrap_or(0);
        let indices: Vec<_> = (first..frames.len()).collect();
        let labels = indices
            .iter()
            .filter(|&&index| source_lines[index].is_some())
            .map(|&index| label(&frames[index]).width());
        let label_width = (labels.max().unwrap_or(0) + 2).min(self.width() * 3 / 5);
        for run in indices.chunk_by(|&outer, &inner| !stands_alone(outer) && !stands_alone(inner)).rev() {
            let (frame, source) = (&frames[run[0]], &source_lines[run[0]]);
            if !stands_alone(run[0]) {
                let name =
                    |&index: &usize| frames[index].function.clone().unwrap_or_else(|| label(&frames[index]));
                let mut names: Vec<_> = run.iter().map(name).collect();
                let room = self.width().saturating_sub(2);
                // The call that the user's code made says more than the frames after it.
                let is_called = (own_line.is_some() || is_main) && names.len() > 1;
                let call =
                    if is_called { format::fit(&names.remove(0), room / 2) + " > " } else { String::new() };
                let chain = stacks::chain(names, room.saturating_sub(call.width()));
                self.add(sheet, &format!("  {call}{chain}"), FAINT);
            } else if let Some(source) = source {
                let label = format::fit(&format!("  {}", label(frame)), label_width);
                let text = format!("{:1$}{source}", "", label_width.saturating_sub(label.width()) + 2);
                let text = format::fit_start(&text, self.width() - label.width());
                sheet.line(vec![Span::raw(label), Span::styled(text, FAINT)]);
            } else {
                let is_plain = is_own(frame) || frame.kind == FrameKind::Python;
                self.add(sheet, &format!("  {}", label(frame)), if is_plain { Style::new() } else { FAINT });
            }
        }
    }
}
