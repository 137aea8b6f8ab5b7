//! Finds the captured call that each collective's kernel in a replayed graph stands for.

use std::collections::BTreeMap;

use super::calls::{Identity, Signature, owner_of_kernel};
use crate::core::registry;
use crate::host::stacks::labels::{Label, ReplayedKernel};

/// An LLM server captures about ten thousand. Beyond this many, the oldest are dropped.
const MAX_CAPTURED: usize = 1 << 16;

struct CapturedCall {
    identity: Identity,
    stream: u64,
    signature: Signature,
    /// The call was counted when it was captured, so its first replay is not counted again.
    is_counted: bool,
    last_replay: Option<u64>,
}

/// What one kernel adds to the totals of an operation.
pub struct Replayed {
    pub identity: Identity,
    pub signature: Signature,
    pub calls: u64,
    pub timed_calls: u64,
}

#[derive(Default)]
pub struct CapturedCalls(BTreeMap<Label, Vec<CapturedCall>>);

impl CapturedCalls {
    pub fn add(&mut self, label: Label, identity: Identity, stream: u64, signature: Signature) {
        let call = CapturedCall { identity, stream, signature, is_counted: true, last_replay: None };
        self.0.entry(label).or_default().push(call);
        if self.0.len() > MAX_CAPTURED {
            self.0.pop_first();
            registry::note(
                "too many collectives have been captured into graphs: replays of the oldest are not counted",
            );
        }
    }

    /// The totals begin anew, and no longer hold the captures.
    pub fn forget_counts(&mut self) {
        self.0.values_mut().flatten().for_each(|call| call.is_counted = false);
    }

    pub fn replay(&mut self, kernel: &ReplayedKernel) -> Option<Replayed> {
        let calls = self.0.get_mut(&kernel.label)?;
        let call = owner_of_kernel(calls, Some(kernel.stream), |call| call.stream)?;
        // A large group takes several kernels.
        let is_new = call.last_replay.replace(kernel.replay) != Some(kernel.replay);
        let was_counted = std::mem::take(&mut call.is_counted);
        Some(Replayed {
            identity: call.identity,
            signature: call.signature,
            calls: u64::from(is_new && !was_counted),
            timed_calls: u64::from(is_new),
        })
    }
}
