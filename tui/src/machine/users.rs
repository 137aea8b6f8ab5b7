//! The processes that use this machine's GPUs.

use std::os::unix::fs::MetadataExt;

use rocmtop_protocol::process::{self, ProcessKey};
use rocmtop_protocol::{GpuIndex, endpoint};

use super::devices::Node;
use super::nvml;
use crate::procfs;

const DRIVERS_LIST: &str = "/sys/class/kfd/kfd/proc";
/// The inode of the machine's own pid namespace, in which the driver names processes.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Attachable,
    NoProbe,
    OtherUser,
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub pid: u32,
    pub key: Option<ProcessKey>,
    pub command: String,
    /// Where the driver says so, with the bytes held on each.
    pub gpus: Vec<(GpuIndex, u64)>,
    pub access: Access,
}

fn pids_in(directory: &str) -> Option<Vec<u32>> {
    let entries = std::fs::read_dir(directory).ok()?.flatten();
    Some(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

pub fn find(nodes: &[Node], nvml: &nvml::Driver) -> Vec<User> {
    let has_drivers_pids =
        std::fs::metadata("/proc/self/ns/pid").is_ok_and(|own| own.ino() == FIRST_PID_NAMESPACE);
    let listed = pids_in(DRIVERS_LIST).filter(|_| has_drivers_pids);
    let holdings = if has_drivers_pids { nvml.holdings() } else { nvml::Holdings::new() };
    let gpus_of = |pid: u32| -> Vec<(GpuIndex, u64)> {
        let held = |node: &Node| {
            let text = std::fs::read_to_string(format!("{DRIVERS_LIST}/{pid}/vram_{}", node.gpu_id)).ok()?;
            Some((node.index, text.trim().parse().ok().filter(|&bytes| bytes > 0)?))
        };
        nodes
            .iter()
            .filter(|_| listed.is_some())
            .filter_map(held)
            .chain(holdings.get(&pid).into_iter().flatten().copied())
            .collect()
    };
    let mut pids = listed.clone().unwrap_or_else(|| {
        let all = pids_in("/proc").unwrap_or_default().into_iter();
        let uses = |pid: u32, library: &str| procfs::has_loaded(pid, library).unwrap_or(false);
        let looks_for_both = !has_drivers_pids && nvml.is_open();
        all.filter(|&pid| uses(pid, "libhsa-runtime64") || (looks_for_both && uses(pid, "libcuda.so")))
            .collect()
    });
    pids.extend(holdings.keys());
    pids.sort_unstable();
    pids.dedup();
    let user = |pid: u32| {
        let directory = procfs::directory(pid);
        let access = match (procfs::socket_of(pid), directory.metadata().ok()?.uid(), endpoint::own_uid()) {
            (Some(_), ..) => Access::Attachable,
            (None, owner, own) if own != 0 && owner != own => Access::OtherUser,
            (None, ..) => Access::NoProbe,
        };
        let (key, command) = (ProcessKey::read(&directory).ok(), process::command_line(&directory));
        Some(User { pid, key, command, gpus: gpus_of(pid), access })
    };
    pids.into_iter().filter_map(user).collect()
}
