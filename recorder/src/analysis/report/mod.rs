//! The figures of a run, and the ways to print them.

mod analysis;
mod build;
mod code_text;
mod csv;
mod diagnostics_text;

pub mod hardware;
pub mod idle;
mod in_flight;
mod own_cost;
mod page;
pub mod rpt;
mod shapes;
mod steady;
mod steps;
mod summary;
mod time_split;
mod unfinished;
mod warnings;
mod why;

use std::io::{self, Write};

pub use crate::analysis::code::{
    Bound, CodeProfile, CodeRow, CodeTimes, Efficiency, Leaf, LineRow, OperatorRow, StackRow,
};
pub use analysis::{Analysis, Communication, Share, StreamRow};
pub use build::{Scope, percent};

pub use idle::{ProcessIdle, WorstGap};
pub use in_flight::{Collectives, InFlight, OpenRow, ThreadRow};
pub use own_cost::{OwnCost, OwnShare};
pub use page::clipped;
pub use shapes::{ShapeRow, shape_rows};
pub use steady::{Decoding, SlowStepRow, Steady};
pub use steps::{StepRow, StepsReport, Total};
pub use summary::*;
pub use time_split::{RankSplit, Ranks, TimeSplit};
pub use why::{cause_text, write as write_why, write_within as write_why_within};

pub use crate::analysis::collectives::{
    CollectiveRow, CommunicatorRow, MemberRow, tables as collective_tables,
};
pub use crate::analysis::faults::{FaultRow, NearestRow, SuspectRow};
pub use crate::analysis::findings::{Finding, FindingDetail};
pub use crate::analysis::memory::{
    AllocatorRow, FailureRow, GrowthRow, HolderRow, LibraryRow, MemoryRow, OtherProcess,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    RptStyle,
    Json,
    Csv,
    Why,
    /// These two are folded stacks, weighted by GPU time and by idle time.
    Folded,
    FoldedIdle,
}

impl Format {
    /// The formats that report on any run. Its length is a part of its type, so later formats are not in it.
    pub const ALL: [Self; 4] = [Self::RptStyle, Self::Json, Self::Csv, Self::Why];
    pub const FOLDED: [Self; 2] = [Self::Folded, Self::FoldedIdle];

    pub fn name(self) -> &'static str {
        match self {
            Self::RptStyle => "rpt-style",
            Self::Json => "json",
            Self::Csv => "csv",
            Self::Why => "why",
            Self::Folded => "folded",
            Self::FoldedIdle => "folded-idle",
        }
    }

    pub fn write(self, summary: &Summary, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::RptStyle => rpt::Layout::of(summary).write(summary, &rpt::Options::default(), out),
            Self::Json => {
                serde_json::to_writer_pretty(&mut *out, summary)?;
                writeln!(out)
            }
            Self::Csv => csv::write(summary, out),
            Self::Folded => code_text::write_folded(&summary.code, |times| times.gpu_ns, out),
            Self::FoldedIdle => code_text::write_folded(&summary.code, |times| times.idle_ns, out),
            Self::Why => why::write(summary, out),
        }
    }
}

impl std::str::FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = if name == "rpt" { Self::RptStyle.name() } else { name };
        Self::ALL
            .into_iter()
            .chain(Self::FOLDED)
            .find(|format| format.name() == name)
            .ok_or("the formats are rpt-style, json, csv, why, folded and folded-idle")
    }
}
