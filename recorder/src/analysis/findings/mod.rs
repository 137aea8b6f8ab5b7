//! Known ways to waste a GPU. Each is one file and one row of a list here, and `docs/idle.md` states its rule.
//!
//! A rule needs a recurring pattern and real time at stake, so that a healthy program gets no finding.

mod blocking_copies;
mod collective_mismatch;
mod compilation;
mod data_loader;
mod garbage_collection;
mod gpu_fault;
mod gpu_idle;
mod host_bound;
mod job;
mod memory_growth;
mod odd_process;
mod out_of_memory;
mod places;
mod rank_behind;
mod rank_missing;
mod scratch_spills;
mod slow_gemm;
mod small_grid;
mod stalled;
mod steady_allocation;
mod suspects;
mod sync_after_launch;
mod throttled;
mod tiny_kernels;
mod verdict;

use serde::Serialize;

use self::job::Job;
pub(crate) use self::job::Part;
use crate::analysis::session::Session;
use crate::common::frames::Frames;

type Rule = fn(&Job<'_>) -> Option<Finding>;

/// Every rule is in the file that is named after its id. These are about idle time, and the next about kernels. Findings
/// with equal time at stake keep this order.
const IDLE_RULES: &[Rule] = &[
    tiny_kernels::find,
    sync_after_launch::find,
    steady_allocation::find,
    blocking_copies::find,
    data_loader::find,
    garbage_collection::find,
    compilation::find,
    host_bound::find,
];
const KERNEL_RULES: &[Rule] =
    &[scratch_spills::find, small_grid::find, slow_gemm::find, throttled::find, rank_behind::find];
/// These end a job or hold it up for good. They come before all others, and a cause before its effects.
const FATAL_RULES: &[Rule] = &[
    gpu_fault::find,
    out_of_memory::find,
    collective_mismatch::find,
    rank_missing::find,
    stalled::find,
    memory_growth::find,
];
const MAX_FINDINGS: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: String,
    /// The title, the evidence and the remedy, joined.
    pub text: String,
    pub at_stake_ns: u64,
    /// The same as a share of a step, or of the run if nothing repeats.
    pub at_stake_percent: Option<f64>,
    /// Where in the program, if that is known.
    pub frames: Option<Frames>,
    pub title: String,
    pub evidence: String,
    pub remedy: &'static str,
    /// Other places that have a part in it, such as the largest holders of memory.
    pub details: Vec<FindingDetail>,
    /// A finding that ends the job or holds it up has this. The verdict has it after the title.
    #[serde(skip)]
    headline: Option<String>,
    #[serde(skip)]
    is_about_idle_time: bool,
    /// Whether its share is of one process's steps, and not of the job's.
    #[serde(skip)]
    is_of_one_process: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct FindingDetail {
    pub text: String,
    pub frames: Option<Frames>,
}

impl FindingDetail {
    /// Ends `text` with the line of `frames`.
    fn of(text: String, frames: &Frames) -> Self {
        Self {
            text: text + &frames.line_after(" in "),
            frames: Some(frames.clone()).filter(|frames| !frames.is_empty()),
        }
    }
}

impl Finding {
    fn new(
        id: &str,
        title: impl Into<String>,
        evidence: String,
        at_stake_ns: u64,
        remedy: &'static str,
    ) -> Self {
        let title = title.into();
        let text = format!("{title}: {evidence}. {remedy}");
        Self {
            id: id.into(),
            text,
            at_stake_ns,
            at_stake_percent: None,
            frames: None,
            title,
            evidence,
            remedy,
            details: Vec::new(),
            headline: None,
            is_about_idle_time: false,
            is_of_one_process: false,
        }
    }

    fn fatal(
        id: &str,
        title: impl Into<String>,
        headline: String,
        evidence: String,
        remedy: &'static str,
    ) -> Self {
        Self { headline: Some(headline), ..Self::new(id, title, evidence, 0, remedy) }
    }

    /// Whether it ends the job or holds it up, so that no share of a step is at stake.
    pub fn is_fatal(&self) -> bool {
        self.headline.is_some()
    }

    fn at_stack(self, frames: &Frames) -> Self {
        self.at(Some(frames.clone()).filter(|frames| !frames.is_empty()))
    }

    fn with_details(self, details: impl Iterator<Item = FindingDetail>) -> Self {
        Self { details: details.collect(), ..self }
    }

    fn at(self, frames: Option<Frames>) -> Self {
        Self { frames, ..self }
    }
}

/// Returns the verdict and the findings, the one with the most time at stake first.
pub fn of(session: &Session) -> (String, Vec<Finding>) {
    let job = Job::new(session);
    // Gaps and their causes are unknown if only a sample of the kernels was timed.
    let mut findings = if session.one_in() > 1 { Vec::new() } else { apply_rules(&job) };

    for finding in &mut findings {
        finding.at_stake_percent = finding.at_stake_percent.or(job.percent(finding.at_stake_ns));
    }
    let share = |finding: &Finding| finding.at_stake_percent.unwrap_or(f64::INFINITY);
    findings.sort_by(|a, b| share(b).total_cmp(&share(a)));
    findings.splice(..0, FATAL_RULES.iter().filter_map(|find| find(&job)));
    // Without a wait of its own to measure, a fatal finding has all of the run at stake.
    for finding in findings.iter_mut().filter(|finding| finding.is_fatal() && finding.at_stake_ns == 0) {
        finding.at_stake_ns = session.period().duration();
    }
    findings.truncate(MAX_FINDINGS);
    (verdict::of(&job, &findings), findings)
}

fn apply_rules(job: &Job<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !job.are_gaps_filled() {
        findings.extend(IDLE_RULES.iter().filter_map(|find| find(job)));
        let explained_ns = job::total(findings.iter().map(|finding| finding.at_stake_ns));
        findings.extend(gpu_idle::find(job, explained_ns));
        findings.iter_mut().for_each(|finding| finding.is_about_idle_time = true);
    }
    findings.extend(KERNEL_RULES.iter().filter_map(|find| find(job)));
    // The finding about a rank that the others wait for has that rank's line already.
    if findings.iter().all(|finding| finding.id != rank_behind::ID) {
        findings.extend(odd_process::find(job, &findings));
    }
    findings
}
