//! The table of views. The tab bar, the help, the manual page and the keys that switch views all come from
//! it.
//!
//! A view is one file here and one row below. Its key is a digit or, since all ten are taken, a letter that
//! recalls its name. A test fails if that key means anything else anywhere on the screen.

mod api;
mod code;
mod counters;
mod gpus;
mod idle;
mod kernels;
mod memory;
mod notes;
mod now;
mod output;
mod ranges;
mod split;
mod steps;
mod timeline;

use super::glossary::{self as words, Word};
use super::view::{CODE, GPUS, IDLE, KERNELS, NOW, TIMELINE, View};

pub struct ViewEntry {
    /// The key that shows the view, and identifies it.
    pub key: char,
    /// Its tab's name, in ASCII.
    pub title: &'static str,
    /// What it shows, for the help.
    pub help: &'static str,
    /// The help explains these while the view is open.
    pub words: &'static [&'static [Word]],
    pub create: fn() -> Box<dyn View>,
}

const fn row<V: View + Default + 'static>(
    key: char,
    title: &'static str,
    help: &'static str,
    words: &'static [&'static [Word]],
) -> ViewEntry {
    ViewEntry { key, title, help, words, create: || Box::new(V::default()) }
}

/// The rows are in the order of the tabs.
#[rustfmt::skip]
pub const VIEWS: &[ViewEntry] = &[
    row::<kernels::Kernels>(KERNELS, "Kernels", "the verdict, each GPU, a step's time, and the kernels",
        &[words::VERDICT, words::GPU, words::STEP, words::KINDS, words::CAUSES, words::KERNELS, words::TIMES, words::RANKS]),
    row::<steps::Steps>('s', "Steps", "figures per step, with --step", &[words::STEPS, words::GPU]),
    row::<idle::Idle>(IDLE, "Idle", "why the GPUs idle, and all findings", &[words::CAUSES, words::VERDICT, words::STEP, words::GPU]),
    row::<code::Code>(CODE, "Code", "a flame graph, the hottest lines, and operators", &[words::CODE, words::KINDS, words::CAUSES]),
    row::<now::Now>(NOW, "Now", "what each process has in flight", &[words::NOW, words::RANKS]),
    row::<timeline::TimelineView>(TIMELINE, "Timeline", "queues, copies and threads over time", &[words::TIMELINE, words::CAUSES]),
    row::<split::Split>('5', "Split", "GPU time by kind, range, stream and process; copies", &[words::SPLIT, words::KINDS]),
    row::<api::Api>('6', "API", "calls of HIP, HSA or CUDA", &[words::API, words::TIMES, words::GPU]),
    row::<ranges::Ranges>('7', "Ranges", "ROCTx and NVTX ranges, and their GPU time", &[words::RANGES, words::TIMES, words::GPU]),
    row::<memory::Memory>('m', "Memory", "who holds each GPU's memory", &[words::MEMORY, words::VERDICT]),
    row::<gpus::Gpus>(GPUS, "GPUs", "sensors, and the processes on each GPU", &[words::SENSORS]),
    row::<notes::Notes>('9', "Notes", "warnings and processes", &[words::NOTES]),
    row::<output::Output>('0', "Output", "the launched program's output", &[]),
    row::<counters::Counters>('c', "Counters", "hardware counters and driver events", &[words::COUNTERS]),
];
