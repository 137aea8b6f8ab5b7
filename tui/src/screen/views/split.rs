//! The Split view: where the whole run's kernel time went.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use rocmtop_recorder::kinds::COLLECTIVE;
use rocmtop_recorder::report::{Analysis, Communication, Share, StreamRow, percent};

use crate::screen::drawn::Drawn;
use crate::screen::panels::summaries;
use crate::screen::view::{Scene, View};
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::sheet::Sheet;

/// The most rows in one section.
const MAX_ROWS: usize = 64;

#[derive(Default)]
pub struct Split;

impl View for Split {
    fn draw(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        Scene { ui, context, figures }: Scene<'_>,
        drawn: &mut Drawn,
    ) {
        let analysis = &context.analysis;
        let all_ns = analysis.kinds.iter().map(|kind| kind.total_ns).fold(0, u64::saturating_add);
        let matches_filter = ui.name_filter();
        let add_section = |sheet: &mut Sheet, title: &str, count_title: &str, shares: &[Share], colour| {
            if shares.is_empty() && sheet.height() > 0 {
                return;
            }
            sheet.heading_of_shares(title, "kernel time", count_title);
            let shares: Vec<_> = shares.iter().filter(|share| matches_filter(&share.name)).collect();
            add_shares(sheet, &shares, all_ns, colour);
        };
        let neutral: fn(&str) -> Color = |_| colours::NEUTRAL;
        let mut sheet = Sheet::new(area);
        add_section(
            &mut sheet,
            "The whole run, by kind",
            "Kernels",
            &analysis.kinds,
            colours::of_kind as fn(&str) -> Color,
        );
        add_communication(&mut sheet, &analysis.communication);
        add_collectives(&mut sheet, analysis, all_ns);
        add_section(&mut sheet, "By range, inner ones included", "Ranges", &analysis.ranges, neutral);
        add_section(&mut sheet, "By stream", "Kernels", &stream_shares(analysis), neutral);
        add_section(&mut sheet, "By process", "Kernels", &analysis.processes, neutral);
        summaries::add_copies(&mut sheet, &figures.summary);
        sheet.draw(frame, area, ui.scroll, drawn);
    }
}

fn add_shares(sheet: &mut Sheet, shares: &[&Share], all_ns: u64, colour: fn(&str) -> Color) {
    for share in shares.iter().take(MAX_ROWS) {
        sheet.share((&share.name, colour(&share.name)), Some(share.calls), share.total_ns, all_ns);
    }
    if shares.is_empty() {
        sheet.remark("none");
    } else if shares.len() > MAX_ROWS {
        sheet.remark(&format!("and {} more; / filters", shares.len() - MAX_ROWS));
    }
}

fn add_communication(sheet: &mut Sheet, &Communication { total_ns, exposed_ns }: &Communication) {
    if total_ns == 0 {
        return;
    }
    let exposed = or_unknown(exposed_ns, |ns| {
        format!("{} ({})", format::time(ns), or_unknown(percent(ns, total_ns), format::percent))
    });
    let text =
        format!("Of {} in collectives, {exposed} was not hidden behind compute.", format::time(total_ns));
    sheet.text(&text, 0, Style::new().bold());
}

fn add_collectives(sheet: &mut Sheet, analysis: &Analysis, all_ns: u64) {
    if analysis.collectives.is_empty() {
        return;
    }
    sheet.heading("Collectives, on the rank that waited least", "Calls   Bus/s   Time");
    for row in analysis.collectives.iter().take(MAX_ROWS) {
        let (bus, time) =
            (or_unknown(row.bus_bytes_per_second, format::bytes), or_unknown(row.total_ns, format::time));
        let figures = format!("{:>7}{bus:>8}{time:>7}", format::count(row.calls as f64));
        sheet.line(spread(
            &format!("{} on {} ranks, {}", row.text, row.ranks, row.communicator),
            &figures,
            sheet.width,
        ));
    }
    let members =
        analysis.communicators.iter().flat_map(|row| row.members.iter().map(move |member| (row, member)));
    let mut late =
        Vec::from_iter(members.filter_map(|(row, member)| Some((member.kept_waiting_ns?, row, member))));
    late.sort_by_key(|&(ns, ..)| std::cmp::Reverse(ns));
    if !late.is_empty() {
        sheet.heading_of_shares("How long each rank kept the others waiting", "kernel time", "");
    }
    for (ns, row, member) in late.into_iter().take(MAX_ROWS) {
        sheet.share(
            (&format!("{}, {}", member.label, row.communicator), colours::of_kind(COLLECTIVE)),
            None,
            ns,
            all_ns,
        );
    }
}

/// Names each stream with its GPU, and with its process if there are several.
fn stream_shares(analysis: &Analysis) -> Vec<Share> {
    let named = |StreamRow { pid, rank, gpu, share, .. }: &StreamRow| {
        let owner = match rank {
            _ if analysis.processes.len() == 1 => String::new(),
            Some(rank) => format!("rank {rank} "),
            None => format!("pid {pid} "),
        };
        Share { name: format!("{owner}GPU{gpu} {}", share.name).into(), ..*share }
    };
    analysis.streams.iter().map(named).collect()
}
