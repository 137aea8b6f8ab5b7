//! The runtime's reference count. It tells only tools that it loaded itself when it shuts down.

use crate::ffi::hsa::{SUCCESS, Status};
use crate::ffi::{lifecycle, shielded_slow};

hooks! { |_backend, earlier|
    ["hsa_init"] () -> Status {
        let status = earlier();
        if status == SUCCESS {
            lifecycle::runtime_retained();
        }
        status
    }

    ["hsa_shut_down"] () -> Status {
        shielded_slow(lifecycle::runtime_released);
        earlier()
    }
}
