//! The runtime's reference count, which tells us in time that it is about to shut down.

use crate::ffi::hsa::{SUCCESS, Status};
use crate::ffi::{lifecycle, shielded_slow, tool_entry};
use crate::registry;

hooks! { |_backend, earlier|
    ["hsa_init"] () -> Status {
        let status = earlier();
        if status == SUCCESS {
            lifecycle::runtime_retained();
        }
        status
    }

    ["hsa_shut_down"] () -> Status {
        let was_last = shielded_slow(lifecycle::runtime_released) == Some(true);
        let status = earlier();
        if was_last && tool_entry::is_loaded() {
            shielded_slow(|| registry::note_missing("the probe stopped at an hsa_shut_down that the runtime outlived"));
        }
        status
    }
}
