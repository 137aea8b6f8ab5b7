//! Joins consecutive rounds into one, as if the probe had reported less often.
//!
//! With thousands of kernel names, most of a viewer's time goes into the tree of each update. Joined rounds share one.

use crate::aggregation::kernels::KernelTable;
use crate::model::message::{ProbeMessage, Update};
use crate::model::stats::Merge;
use crate::model::status::RoundEnd;

#[derive(Default)]
pub struct JoinedRounds {
    /// These belong to `update`.
    pub kernels: KernelTable,
    update: Option<Update>,
    end: Option<Box<RoundEnd>>,
}

impl JoinedRounds {
    /// Takes an update whose kernels have gone into [`Self::kernels`].
    pub fn add_update(&mut self, later: &Update) {
        self.update.get_or_insert_default().merge(later);
    }

    /// Appends to `out` whatever cannot wait for later rounds.
    pub fn add(&mut self, message: ProbeMessage, out: &mut Vec<ProbeMessage>) {
        match message {
            ProbeMessage::RoundEnd(mut later) => {
                if let Some(earlier) = self.end.take() {
                    later.in_flight = later.in_flight.or(earlier.in_flight);
                    later.hook_costs = later.hook_costs.or(earlier.hook_costs);
                    later.diagnostics = later.diagnostics.or(earlier.diagnostics);
                }
                self.end = Some(later);
            }
            // These come before the update of their own round too.
            ProbeMessage::Definitions(_) | ProbeMessage::Busy(_) => out.push(message),
            other => {
                self.finish(out);
                out.push(other);
            }
        }
    }

    pub fn finish(&mut self, out: &mut Vec<ProbeMessage>) {
        if let Some(mut update) = self.update.take() {
            update.tallies.kernels = self.kernels.take_map();
            out.push(ProbeMessage::Update(Box::new(update)));
        }
        out.extend(self.end.take().map(ProbeMessage::RoundEnd));
    }
}
