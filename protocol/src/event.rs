//! The event model, shared by every back end and file format.

use serde::{Deserialize, Serialize};

use crate::Interval;
use crate::wire::relative::{Relative, Series};

/// Counts a host's GPUs as the driver does, ignoring visibility masks.
pub type GpuIndex = u32;
/// Stands for a [`Definition`] of the same process. Each kind of definition has its own ids.
pub type Id = u32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Kernel(Kernel),
    Barrier(Barrier),
    Copy(Transfer),
    Api(ApiCall),
    Range(Range),
    Mark {
        at: u64,
        thread: u32,
        range: Id,
    },
    Sample {
        at: u64,
        gpu: GpuIndex,
        counter: Id,
        value: f64,
    },
    /// This many events happened that could not be timed or kept.
    Lost {
        at: u64,
        count: u64,
    },
    /// No later event on `track` starts before `until`.
    Progress {
        track: Track,
        until: u64,
    },
}

/// Something that is either busy or idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Track {
    Kernels(GpuIndex),
    /// All copies, on whatever GPU.
    Copies,
}

/// Who asked for a piece of GPU work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// In another tool's trace, this and the thread are 0 if they are not known.
    pub enqueued: u64,
    pub thread: u32,
    /// That of the API call which was open; 0 if none was.
    pub correlation: u64,
    /// The stream's handle, where the call names one. 0 is the default stream.
    pub stream: Option<u64>,
    /// The innermost open range.
    pub range: Option<Id>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// In work-items.
    pub grid: [u32; 3],
    pub workgroup: [u16; 3],
    /// Per workgroup.
    pub lds_bytes: u32,
    /// Per work-item.
    pub scratch_bytes: u32,
}

impl Shape {
    /// For a size in bytes that a trace does not give. No real grid or workgroup has a side of 0.
    pub const UNKNOWN_BYTES: u32 = u32::MAX;
    pub const UNKNOWN: Self = Self {
        grid: [0; 3],
        workgroup: [0; 3],
        lds_bytes: Self::UNKNOWN_BYTES,
        scratch_bytes: Self::UNKNOWN_BYTES,
    };

    /// The grid and the workgroup, if they are known.
    pub fn sides(self) -> Option<([u32; 3], [u16; 3])> {
        (!self.grid.contains(&0) && !self.workgroup.contains(&0)).then_some((self.grid, self.workgroup))
    }

    pub fn lds(self) -> Option<u32> {
        Some(self.lds_bytes).filter(|&bytes| bytes != Self::UNKNOWN_BYTES)
    }

    pub fn scratch(self) -> Option<u32> {
        Some(self.scratch_bytes).filter(|&bytes| bytes != Self::UNKNOWN_BYTES)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub symbol: Id,
    pub gpu: GpuIndex,
    pub queue: u32,
    pub shape: Shape,
    /// The packet's index in its queue.
    pub sequence: u64,
    pub time: Interval,
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Barrier {
    pub gpu: GpuIndex,
    pub queue: u32,
    pub sequence: u64,
    pub time: Interval,
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    /// A fill that another tool's trace lists apart from kernels.
    Fill,
    /// The trace does not say.
    Unknown,
}

impl Direction {
    pub fn between(source_is_gpu: bool, target_is_gpu: bool) -> Self {
        match (source_is_gpu, target_is_gpu) {
            (false, true) => Self::HostToDevice,
            (true, false) => Self::DeviceToHost,
            (true, true) => Self::DeviceToDevice,
            (false, false) => Self::HostToHost,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    /// The source if that is a GPU, else the destination.
    pub gpu: Option<GpuIndex>,
    pub direction: Direction,
    pub bytes: Option<u64>,
    pub time: Interval,
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiCall {
    pub function: Id,
    pub thread: u32,
    pub correlation: u64,
    pub time: Interval,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub range: Id,
    pub thread: u32,
    pub time: Interval,
}

impl Event {
    /// When it happened; `None` for [`Event::Progress`], which does not happen.
    #[inline]
    pub fn time(&self) -> Option<Interval> {
        match *self {
            Self::Kernel(Kernel { time, .. })
            | Self::Barrier(Barrier { time, .. })
            | Self::Copy(Transfer { time, .. })
            | Self::Api(ApiCall { time, .. })
            | Self::Range(Range { time, .. }) => Some(time),
            Self::Mark { at, .. } | Self::Sample { at, .. } | Self::Lost { at, .. } => {
                Some(Interval::new(at, at))
            }
            Self::Progress { .. } => None,
        }
    }

    /// [`Event::Progress`] belongs to every window.
    pub fn overlaps(&self, window: Interval) -> bool {
        self.time().is_none_or(|time| time.clip(window).is_some())
    }

    /// Who asked for it, if it is GPU work and that is known.
    pub fn origin(&self) -> Option<Origin> {
        match *self {
            Self::Kernel(Kernel { origin, .. })
            | Self::Barrier(Barrier { origin, .. })
            | Self::Copy(Transfer { origin, .. }) => origin,
            _ => None,
        }
    }

    pub fn is_gpu_work(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::Barrier(_) | Self::Copy(_))
    }

    /// That of a call, or of the call that asked for GPU work.
    pub fn correlation(&self) -> Option<u64> {
        let own = if let Self::Api(call) = self { Some(call.correlation) } else { None };
        own.or(self.origin().map(|origin| origin.correlation)).filter(|&correlation| correlation != 0)
    }

    /// Its own among `details`. A call and its kernel have the same correlation, and not the same details.
    pub fn take_detail(&self, details: &mut foldhash::HashMap<u64, Detail>) -> Option<Detail> {
        let correlation = self.correlation().filter(|_| !details.is_empty())?;
        let is_own = matches!(details.get(&correlation)?, Detail::Line { .. }) == self.is_gpu_work();
        is_own.then(|| details.remove(&correlation)).flatten()
    }

    /// On another clock.
    pub fn retimed(mut self, translate: impl Fn(u64) -> u64) -> Self {
        self.visit(&mut |series, value| {
            if matches!(series, Series::DeviceTime | Series::HostTime | Series::Enqueued) {
                *value = translate(*value);
            }
        });
        self
    }
}

/// What is too large for an event, and is kept on request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// `arguments` reads like `ptr=0x7f00, size=16`.
    Call { arguments: String, result: Option<i64> },
    /// A record of HCC text, whose line number is its correlation: the name as rpt shows it, and the program's
    /// output since the record before.
    Line { label: String, queue: u32, sequence: u64, text_before: String },
}

/// Gives an id its meaning. It precedes the id's first use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Definition {
    Gpu(Gpu),
    /// `name` is as in the code object: mangled, perhaps with `.kd`.
    Symbol {
        id: Id,
        name: String,
        registers: Option<Registers>,
    },
    Function {
        id: Id,
        domain: String,
        name: String,
    },
    /// One id for each path of nested ranges.
    Range {
        id: Id,
        parent: Option<Id>,
        name: String,
    },
    Counter {
        id: Id,
        name: String,
        unit: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub index: GpuIndex,
    pub pci: Option<String>,
    /// Tells apart GPUs that are parts of one card.
    pub partition: u32,
    pub name: Option<String>,
    /// Such as `gfx942`.
    pub architecture: Option<String>,
}

impl Gpu {
    /// Known by its index alone.
    pub fn unknown(index: GpuIndex) -> Self {
        Self { index, pci: None, partition: 0, name: None, architecture: None }
    }
}

/// As allocated, so rounded up to the chip's granule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Registers {
    pub vector: u16,
    /// Unknown where the descriptor does not count them apart.
    pub accumulation: Option<u16>,
    /// 0 on a chip that has no such kind; see [`Registers::scalar_count`].
    pub scalar: u16,
}

impl Registers {
    /// For a chip that counts one kind of register.
    pub fn of_one_kind(count: u16) -> Self {
        Self { vector: count, accumulation: None, scalar: 0 }
    }

    pub fn scalar_count(self) -> Option<u16> {
        Some(self.scalar).filter(|&count| count > 0)
    }
}
