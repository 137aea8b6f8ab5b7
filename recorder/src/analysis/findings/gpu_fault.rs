//! A GPU has faulted, or a call has failed and the program has not gone on.

use rocmtop_protocol::{Fault, FaultKind};

use super::job::Job;
use super::{Finding, FindingDetail};
use crate::analysis::faults::{FaultRow, NearestRow};
use crate::analysis::memory::KERNELS_OF_A_SURVIVOR;
use crate::analysis::session::SessionProcess;
use crate::common::frames::Frames;
use crate::common::text::brief_name;
use crate::common::units::{size, time};
use crate::common::vendor::Vendor;

const ID: &str = "gpu_fault";
const NARROW_IT_DOWN: &str = "The device does not say which kernel it was. Run again with AMD_SERIALIZE_KERNEL=3, which lets one kernel run at a time.";
const NARROW_IT_DOWN_IN_CUDA: &str = "CUDA does not say which kernel it was. Run again with CUDA_LAUNCH_BLOCKING=1, which has each launch wait for its kernel.";
const KERNELS_SHOWN: usize = 4;
/// A process that dies this soon after a failed call has probably died of it.
const DEATH_NS: u64 = 5_000_000_000;
/// An address that is this far from every allocation has nothing to do with the nearest.
const FAR_BYTES: u64 = 1 << 32;
const NULL_BYTES: u64 = 1 << 20;

fn is_fatal(process: &SessionProcess, fault: &Fault) -> bool {
    let has_died_of_it = process.has_died() && process.heard_at().saturating_sub(fault.at) < DEATH_NS;
    let has_stopped = fault.kernels_after < KERNELS_OF_A_SURVIVOR;
    match fault.kind {
        FaultKind::Call => has_stopped && has_died_of_it,
        // A program that tunes its kernels tries some that cannot be launched, and then launches others.
        FaultKind::Launch => has_stopped && (has_died_of_it || fault.kernels_after == 0),
        _ => true,
    }
}

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let faults = job.session.processes.iter().flat_map(|process| {
        process
            .diagnostics
            .faults
            .iter()
            .filter(|fault| is_fatal(process, fault))
            .map(move |fault| (process, fault))
    });
    // The calls that fail after a fault only report it.
    let (process, fault) = faults.min_by_key(|(_, fault)| (!fault.is_of_device(), fault.at))?;
    let (row, whose) = (FaultRow::of(job.session, process, fault), job.whose(process));
    let describe = if fault.is_of_device() { of_device } else { of_call };
    Some(describe(fault.kind, &row, &whose, job.session.vendor()))
}

fn of_call(kind: FaultKind, row: &FaultRow, whose: &str, vendor: Vendor) -> Finding {
    let times = if row.count > 1 { format!(" {} times", row.count) } else { String::new() };
    let evidence =
        format!("{} returned {}{times}{whose}", row.function.as_deref().unwrap_or("a call"), row.error);
    let (title, remedy) = if kind == FaultKind::Launch {
        (
            "A launch failed",
            vendor.choose(
                "Check its grid, its workgroup and its LDS, and that the kernel was built for this chip.",
                "Check its grid, its block and its shared memory, and that the kernel was built for this chip.",
            ),
        )
    } else {
        (
            "A call failed",
            "Check the arguments of that call. It was the last to fail before the process died, which may have had another cause.",
        )
    };
    Finding::fatal(ID, title, format!("{evidence}{}", row.frames.line_after(", in ")), evidence, remedy)
        .at_stack(&row.frames)
}

/// Says where `address` lies. The device gives only the page, so a distance can be up to a page too short.
fn whereabouts(address: u64, nearest: &NearestRow) -> String {
    let what = format!("a {} of {}", if nearest.is_tensor { "tensor" } else { "block" }, size(nearest.bytes));
    let freed = nearest.freed_ns.map_or(String::new(), |ns| format!(" that was freed {} earlier", time(ns)));
    let past_end = address.checked_sub(nearest.address.saturating_add(nearest.bytes));
    match (nearest.address.checked_sub(address), past_end) {
        _ if address < NULL_BYTES => "through a null pointer".into(),
        (Some(FAR_BYTES..), _) | (_, Some(FAR_BYTES..)) => "far from every allocation".into(),
        (Some(before @ 1..), _) => format!("up to {} before {what}{freed}", size(before)),
        (_, Some(0)) => format!("just past the end of {what}{freed}"),
        (_, Some(after)) => format!("{} past the end of {what}{freed}", size(after)),
        (_, None) => format!("inside {what}{freed}"),
    }
}

fn of_device(kind: FaultKind, row: &FaultRow, whose: &str, vendor: Vendor) -> Finding {
    let gpu = row.gpu.map_or("a GPU".into(), |gpu| format!("GPU{gpu}"));
    // Some of CUDA's suspects may have finished, or not have begun.
    let state = vendor.choose("running", "recent");
    let mut kernels = Vec::from_iter(&row.kernels);
    kernels.sort_by_key(|kernel| !kernel.is_new);
    let only_new = match kernels[..] {
        [first, second, ..] if first.is_new && !second.is_new => Some(first),
        _ => None,
    };
    let culprit = match kernels[..] {
        [] => "a kernel that was not timed".into(),
        [only] => brief_name(&only.name) + &only.launch_text(),
        _ if only_new.is_some() => format!("one of {} {state} kernels", kernels.len()),
        _ => {
            let names =
                Vec::from_iter(kernels.iter().take(KERNELS_SHOWN).map(|kernel| brief_name(&kernel.name)));
            let more = if kernels.len() > KERNELS_SHOWN { ", …" } else { "" };
            format!("one of {} {state} kernels ({}{more})", kernels.len(), names.join(", "))
        }
    };
    let lies = row.address.zip(row.nearest.as_ref()).map(|(address, nearest)| whereabouts(address, nearest));
    let was_freed = row.nearest.as_ref().is_some_and(|nearest| nearest.freed_ns.is_some());
    let (title, remedy) = match kind {
        FaultKind::MemoryAccess if was_freed => {
            ("Memory fault", "Keep that memory until the kernel has finished, or stop using its address.")
        }
        FaultKind::MemoryAccess => {
            ("Memory fault", "Check the indices and the pointers that this kernel is given.")
        }
        FaultKind::Trap => {
            ("Assert on the GPU", "Check the kernel's input. Most often an index is out of range.")
        }
        FaultKind::Device => ("The GPU failed", "See the driver's messages with dmesg, and try another GPU."),
        _ => (
            "The GPU refused a kernel",
            "Check the sizes of the launch, and that the kernel was built for this chip.",
        ),
    };
    let (frames, remedy) = match &row.kernels[..] {
        [only] => (only.frames.clone(), remedy),
        [_, _, ..] if kind != FaultKind::Device => (
            only_new.map(|kernel| kernel.frames.clone()).unwrap_or_default(),
            vendor.choose(NARROW_IT_DOWN, NARROW_IT_DOWN_IN_CUDA),
        ),
        _ => (Frames::default(), remedy),
    };
    let mut headline = match &lies {
        Some(lies) => format!("{culprit} used memory {lies}{whose}"),
        None => format!("{culprit} stopped {gpu}{whose}: {}", row.error),
    };
    headline.extend(only_new.map(|kernel| {
        format!("; only {}{} had not run before", brief_name(&kernel.name), kernel.launch_text())
    }));
    let address = row.address.map_or(String::new(), |address| format!(" at the address {address:#x}"));
    let evidence = format!("{gpu} stopped{address}{whose}, because {}", row.error);

    let kernels = kernels
        .iter()
        .take(KERNELS_SHOWN)
        .map(|kernel| FindingDetail::of(format!("{state}: {}", brief_name(&kernel.name)), &kernel.frames));
    let is_near = |nearest: &&NearestRow| {
        row.address.is_some_and(|address| {
            address >= NULL_BYTES
                && address.abs_diff(nearest.address) < FAR_BYTES.saturating_add(nearest.bytes)
        })
    };
    let allocation = row.nearest.iter().filter(is_near).flat_map(|nearest| {
        let allocated = format!("nearest: {} at {:#x}, allocated", size(nearest.bytes), nearest.address);
        let freed = nearest.freed_frames.as_ref().map(|frames| FindingDetail::of("freed".into(), frames));
        [FindingDetail::of(allocated, &nearest.frames)].into_iter().chain(freed)
    });
    Finding::fatal(ID, title, headline, evidence, remedy)
        .at_stack(&frames)
        .with_details(kernels.chain(allocation))
}
