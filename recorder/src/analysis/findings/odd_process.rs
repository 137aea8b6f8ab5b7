//! One process idles far more than the others. The sums over a large job hide that, so it is judged alone.

use super::job::{Job, Part};
use super::{Finding, IDLE_RULES};

/// The process must idle for this much more of its time than the process in the middle does.
const MIN_EXCESS_SHARE: f64 = 0.15;

/// `found` has the findings about the whole job, which are not repeated.
pub fn find(job: &Job<'_>, found: &[Finding]) -> Option<Finding> {
    let idle_share =
        |part: &Part<'_>| part.idle_ns() as f64 / (part.idle_ns() as f64 + part.busy_ns() as f64);
    let mut parts =
        Vec::from_iter(job.parts.iter().filter(|part| part.steady.is_some() && part.busy_ns() > 0));
    parts.sort_by(|a, b| idle_share(b).total_cmp(&idle_share(a)));
    let (&odd, others) = parts.split_first()?;
    // Processes that share a GPU idle while the others run.
    if idle_share(odd) - idle_share(others.get(others.len() / 2)?) < MIN_EXCESS_SHARE || job.are_gaps_filled()
    {
        return None;
    }
    let own = costliest(job, odd).filter(|own| found.iter().all(|finding| finding.id != own.id))?;
    let title = format!("{}{}", own.title, job.whose(odd.process));
    let finding = Finding::new(&own.id, title, own.evidence, own.at_stake_ns, own.remedy).at(own.frames);
    Some(Finding {
        at_stake_percent: job.alone(odd).percent(own.at_stake_ns),
        is_of_one_process: true,
        ..finding
    })
}

/// Returns the finding about this process's idle time that has the most at stake.
pub fn costliest<'a>(job: &Job<'a>, part: &Part<'a>) -> Option<Finding> {
    let alone = job.alone(part);
    IDLE_RULES.iter().filter_map(|find| find(&alone)).max_by_key(|finding| finding.at_stake_ns)
}
