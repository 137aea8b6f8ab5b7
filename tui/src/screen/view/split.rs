//! Where the whole run's kernel time went.

use ratatui::layout::Rect;
use ratatui::style::Style;
use rocmtop_recorder::report::{Analysis, Communication, Share, StreamRow, percent};

use super::sheet::Sheet;
use crate::screen::format::{self, or_unknown};

const MAX_ROWS: usize = 64;

pub fn sheet(area: Rect, analysis: &Analysis, filter: &str) -> Sheet {
    let (mut sheet, wanted) = (Sheet::new(area), filter.to_lowercase());
    let all_ns = analysis.kinds.iter().fold(0, |sum, kind| kind.total_ns.saturating_add(sum));
    let section = |sheet: &mut Sheet, title: &str, counted: &str, shares: &[Share]| {
        sheet.heading(title, &format!("{counted}{}", Sheet::SHARE_COLUMNS));
        let shares: Vec<_> =
            shares.iter().filter(|share| share.name.to_lowercase().contains(&wanted)).collect();
        for Share { name, calls, total_ns } in shares.iter().take(MAX_ROWS) {
            sheet.share(name, &format!("{:>8}", format::count(*calls as f64)), *total_ns, all_ns);
        }
        match shares.len() {
            0 => sheet.remark("none"),
            1..=MAX_ROWS => {}
            count => sheet.remark(&format!("and {} more; / filters", count - MAX_ROWS)),
        }
    };
    section(&mut sheet, "The whole run's GPU time, by kind", "Kernels", &analysis.kinds);
    if let Communication { total_ns: total_ns @ 1.., exposed_ns } = analysis.communication {
        let exposed = or_unknown(exposed_ns, |ns| {
            format!("{} ({})", format::time(ns), or_unknown(percent(ns, total_ns), format::percent))
        });
        let text =
            format!("Of {} in collectives, {exposed} was not hidden behind compute.", format::time(total_ns));
        sheet.text(&text, 0, Style::new().bold());
    }
    section(&mut sheet, "By range, inner ones included", "Ranges", &analysis.ranges);
    let stream = |StreamRow { pid, rank, gpu, share, .. }: &StreamRow| {
        let owner = match rank {
            _ if analysis.processes.len() == 1 => String::new(),
            Some(rank) => format!("rank {rank} "),
            None => format!("pid {pid} "),
        };
        Share { name: format!("{owner}GPU{gpu} {}", share.name).into(), ..*share }
    };
    section(&mut sheet, "By stream", "Kernels", &analysis.streams.iter().map(stream).collect::<Vec<_>>());
    section(&mut sheet, "By process", "Kernels", &analysis.processes);
    sheet
}
