//! The figures of a run, and the three ways to print them.

mod build;
mod csv;
pub mod rpt;
mod steps;
mod summary;
mod warnings;

use std::io::{self, Write};

pub use build::{Scope, percent};
pub use steps::{StepRow, StepsReport, Total};
pub use summary::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    RptStyle,
    Json,
    Csv,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::RptStyle, Self::Json, Self::Csv];

    pub fn name(self) -> &'static str {
        match self {
            Self::RptStyle => "rpt-style",
            Self::Json => "json",
            Self::Csv => "csv",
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
        }
    }
}

impl std::str::FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = if name == "rpt" { Self::RptStyle.name() } else { name };
        Self::ALL
            .into_iter()
            .find(|format| format.name() == name)
            .ok_or("the formats are rpt-style, json and csv")
    }
}
