//! What the table says of a kernel beside its times. It is worked out only for the kernels that are in sight.

use rocmtop_recorder::frames::Frames;
use rocmtop_recorder::report::Launch;

use crate::state::profile::Profile;

pub struct KernelFacts {
    pub kind: &'static str,
    /// This is where most of its launches came from, and is empty if that is unknown.
    pub frames: Frames,
    pub last_launch: Option<Launch>,
    /// Its time in each of the equal parts of the run, or of the time since a reset.
    pub history_ns: Vec<u64>,
}

impl KernelFacts {
    pub fn of(profile: &Profile, name: &std::sync::Arc<str>) -> Option<Self> {
        let session = &profile.session;
        let kernel = session.names.kernels.find(name)?;
        let gpus = 0..session.names.gpus.len() as u32;
        let shape = session.processes.iter().find_map(|process| {
            gpus.clone().find_map(|gpu| Some(process.tallies.kernels.get(&(gpu, kernel))?.last_shape))
        });
        let mut bins = profile.live.as_ref()?.kernel_history(kernel).bins;
        // The last part is still being filled.
        bins.pop();
        Some(Self {
            kind: session.main_kind(kernel),
            frames: session.usual_frames(kernel),
            last_launch: shape.map(|shape| Launch::new(shape, session.names.registers.get(&kernel).copied())),
            history_ns: bins.iter().map(|bin| bin.total_ns).collect(),
        })
    }
}
