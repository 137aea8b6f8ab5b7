//! A machine's GPUs and their users, as its driver shows them. This needs no probe.

mod devices;
mod nvml;
mod users;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use devices::{Device, topology};
use rocmtop_protocol::process::host_name;
use serde::{Deserialize, Serialize};
pub use users::{Access, User};

const PERIOD: Duration = Duration::from_secs(1);

/// Part of the relay's released protocol.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub host: String,
    pub devices: Vec<Device>,
    /// `None` until somebody looks at them, and for other machines.
    #[serde(skip)]
    pub users: Option<Vec<User>>,
}

fn read(nodes: &[devices::Node], nvml: &nvml::Driver) -> Vec<Device> {
    nodes.iter().map(Device::read).chain(nvml.devices()).collect()
}

/// The GPUs that ROCm's driver does not serve.
pub fn other_devices() -> Vec<Device> {
    read(&[], &nvml::Driver::open())
}

/// Whether to look for the GPUs' users too, which can mean reading all of `/proc`.
pub type WantsUsers = Arc<AtomicBool>;

/// Gives `take` a reading every second, for as long as it returns true. That happens on a thread, because the
/// driver asks the GPU's firmware and can take long to answer.
pub fn watch(
    wants_users: WantsUsers,
    mut take: impl FnMut(Machine) -> bool + Send + 'static,
) -> std::thread::Thread {
    let watcher = std::thread::spawn(move || {
        let (nodes, nvml) = (topology(), nvml::Driver::open());
        loop {
            let (devices, users) =
                (read(&nodes, &nvml), wants_users.load(Relaxed).then(|| users::find(&nodes, &nvml)));
            if !take(Machine { host: host_name(), devices, users }) {
                return;
            }
            std::thread::park_timeout(PERIOD);
        }
    });
    watcher.thread().clone()
}
