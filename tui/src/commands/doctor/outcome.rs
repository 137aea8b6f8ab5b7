//! How one part of the report has ended.

use anyhow::Result;
use serde::Serialize;

use super::children::Hung;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Measured,
    /// There are figures, but rocmtop has not timed as many kernels as were launched.
    Miscounted,
    /// rocmtop may not attach here. That is a result, and no failure.
    Refused,
    Failed,
    Hung,
    /// The machine lacks something that the part needs.
    Skipped,
}

impl Status {
    pub fn is_a_result(self) -> bool {
        matches!(self, Self::Measured | Self::Refused)
    }
}

#[derive(Serialize)]
pub struct Outcome<T> {
    pub status: Status,
    /// Why the status is not `Measured`.
    pub reason: Option<String>,
    pub figures: Option<T>,
}

impl<T> Outcome<T> {
    pub fn measured(figures: T) -> Self {
        Self { status: Status::Measured, reason: None, figures: Some(figures) }
    }

    pub fn without_figures(status: Status, reason: String) -> Self {
        Self { status, reason: Some(reason), figures: None }
    }

    /// Makes an outcome of an error too, so that the next part can run.
    pub fn of(attempt: Result<Self>) -> Self {
        attempt.unwrap_or_else(|error| {
            let status = if error.is::<Hung>() { Status::Hung } else { Status::Failed };
            Self::without_figures(status, format!("{error:#}"))
        })
    }
}
