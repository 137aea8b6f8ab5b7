//! The words that each vendor's programmers use for the same parts of a GPU.

use rocmtop_protocol::Gpu;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vendor {
    #[default]
    Amd,
    Nvidia,
}

impl Vendor {
    /// A GPU that a trace does not describe is taken to be AMD's.
    pub fn of(gpu: &Gpu) -> Self {
        let is_nvidia = gpu.architecture.as_ref().is_some_and(|name| name.starts_with("sm_"))
            || gpu.name.as_ref().is_some_and(|name| name.starts_with("NVIDIA"));
        if is_nvidia { Self::Nvidia } else { Self::Amd }
    }

    pub fn choose<T>(self, amd: T, nvidia: T) -> T {
        match self {
            Self::Amd => amd,
            Self::Nvidia => nvidia,
        }
    }

    pub fn workgroup(self) -> &'static str {
        self.choose("workgroup", "block")
    }

    pub fn work_item(self) -> &'static str {
        self.choose("work-item", "thread")
    }

    pub fn wave(self) -> &'static str {
        self.choose("wave", "warp")
    }

    pub fn compute_unit(self) -> &'static str {
        self.choose("compute unit", "SM")
    }

    pub fn lds(self) -> &'static str {
        self.choose("LDS", "shared memory")
    }

    pub fn scratch(self) -> &'static str {
        self.choose("scratch", "local memory")
    }
}
