//! Lets the screen take the probes' rounds in batches while they have hundreds of kernel names each.
//!
//! All connections wait for the same moment, so that the figures of every process cover the same time.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rocmtop_protocol::ProbeMessage;
use tokio::time::Instant;

/// A round with this many kernel names starts a batch.
pub const MANY_KERNELS: usize = 400;
pub const BATCH_TIME: Duration = Duration::from_secs(1);

/// The end of the latest batch, which a screen's connections share.
#[derive(Clone, Default)]
pub struct Pacing(Arc<Mutex<Option<Instant>>>);

impl Pacing {
    /// Returns the end of the batch that is being collected, if there is one.
    pub fn batch_end(&self) -> Option<Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).filter(|&end| end > Instant::now())
    }

    /// Starts a batch if a connection's latest `messages` call for it. Its last update had `kernels` kernel names.
    pub fn observe(&self, messages: &[ProbeMessage], kernels: usize) {
        use ProbeMessage::{Busy, Definitions, RoundEnd, Update};
        // Rounds with events between them cannot be joined, and the rest of a round must not be kept waiting.
        let is_part_of_round =
            |message| matches!(message, &(Definitions(_) | Busy(_) | Update(_) | RoundEnd(_)));
        let has_only_rounds =
            messages.iter().all(is_part_of_round) && matches!(messages.last(), Some(RoundEnd(_)));
        if kernels >= MANY_KERNELS && has_only_rounds && self.batch_end().is_none() {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now() + BATCH_TIME);
        }
    }
}
