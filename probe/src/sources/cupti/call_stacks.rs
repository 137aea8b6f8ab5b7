//! Takes the stacks of calls, from CUPTI's callbacks. The runtime's calls pass through the driver's, under the same
//! correlation.

use std::cell::Cell;

use super::bindings::driver_call::Call;
use crate::host::stacks::calls::{self, CallKind, Sizes};
use crate::host::stacks::gate;
use crate::sys::{clock, memory};

/// The offset of the stream among the arguments of `cuLaunchKernel`, and in the configuration of `cuLaunchKernelEx`.
pub const STREAM_IN_ARGUMENTS: u64 = 40;
pub const STREAM_IN_CONFIG: u64 = 32;

thread_local!(static ENTERED_AT: Cell<u64> = const { Cell::new(0) });

/// Returns the first arguments as if they had come in registers, and the stream. They are in a structure at `address`.
fn read_arguments(kind: CallKind, address: u64) -> Option<([u64; 6], Option<u64>)> {
    let first = || memory::read_value::<u64>(address);
    Some(match kind {
        CallKind::GraphLaunch => ([first()?, 0, 0, 0, 0, 0], None),
        CallKind::Launch(Sizes::Config) if gate::is_capturing() => {
            let config = first()?;
            ([config, 0, 0, 0, 0, 0], memory::read_value(config.checked_add(STREAM_IN_CONFIG)?))
        }
        CallKind::Launch(Sizes::Numbers) if gate::is_capturing() => {
            // The sizes follow the function, at four bytes each.
            let number = |index: u64| memory::read_value::<u32>(address + 4 + 4 * index).unwrap_or(0).into();
            (
                std::array::from_fn(|index| number(index as u64)),
                memory::read_value(address + STREAM_IN_ARGUMENTS),
            )
        }
        _ => return None,
    })
}

#[inline]
pub fn enter(kind: CallKind, call: &Call) {
    if gate::wants_calls() {
        let (arguments, stream) = read_arguments(kind, call.arguments).unwrap_or_default();
        calls::before_call(kind, call.correlation.into(), arguments, stream);
    }
    ENTERED_AT.set(clock::stamp());
}

#[inline]
pub fn leave(kind: CallKind, call: &Call, status: u32) {
    if gate::is_long(clock::stamp().saturating_sub(ENTERED_AT.get())) {
        calls::after_long_call(call.correlation.into());
    }
    if kind.builds_graph() {
        calls::after_graph_call(kind, [0, 1].map(|index| call.argument(index)), status == 0);
    }
}
