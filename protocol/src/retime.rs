//! Moves messages to another clock. Each host counts from its own boot.

use crate::{Control, Event, Interval, Message, Now, Past};

impl Interval {
    /// An end that is never reached stays so.
    pub fn shifted(self, by: i64) -> Self {
        let end = if self.end == u64::MAX { self.end } else { self.end.saturating_add_signed(by) };
        Self::new(self.start.saturating_add_signed(by), end)
    }
}

impl Message {
    pub fn shift(&mut self, by: i64) {
        // 0 stands for a time that is not known.
        let moved = |time: u64| if time == 0 { 0 } else { time.saturating_add_signed(by) };
        let shift = |time: &mut u64| *time = moved(*time);

        match self {
            Self::Hello(hello) => shift(&mut hello.since),
            Self::Events(events) | Self::Past(Past::Events(events)) => {
                events.iter_mut().for_each(|event| *event = event.retimed(moved));
            }
            Self::Busy(list) => list.iter_mut().for_each(|busy| {
                shift(&mut busy.complete_until);
                busy.stretches.iter_mut().for_each(|stretch| *stretch = stretch.shifted(by));
            }),
            Self::Update(update) => {
                update
                    .occupancy
                    .values_mut()
                    .for_each(|each| each.span = each.span.map(|span| span.shifted(by)));
                for end in update.tallies.ends.iter_mut().flatten() {
                    if let Event::Kernel(kernel) = Event::Kernel(*end).retimed(moved) {
                        *end = kernel;
                    }
                }
            }
            Self::Status(status) => {
                shift(&mut status.at);
                status.running.iter_mut().for_each(|kernel| shift(&mut kernel.since));
            }
            Self::Past(Past::Begins { since: time, .. } | Past::Round(time)) => shift(time),
            Self::Supplement(supplement) => {
                for tally in supplement.breakdown.idle.values_mut() {
                    shift(&mut tally.last_at);
                    tally.sum_of_ends =
                        tally.sum_of_ends.saturating_add_signed(i128::from(tally.gaps) * i128::from(by));
                }
                supplement.breakdown.worst_gaps.iter_mut().for_each(|gap| gap.time = gap.time.shifted(by));
            }
            Self::Now(now) => now.shift(by),
            Self::Definitions(_)
            | Self::Goodbye
            | Self::Details(_)
            | Self::Settings(_)
            | Self::Past(Past::Offered | Past::Details(_))
            | Self::JoinedLate => {}
        }
    }
}

impl Now {
    pub fn shift(&mut self, by: i64) {
        let open = self.threads.iter_mut().flat_map(|thread| [&mut thread.call, &mut thread.range]).flatten();
        let starts =
            open.map(|(_, since)| since).chain(self.waiting.iter_mut().map(|kernel| &mut kernel.since));
        starts.for_each(|since| *since = since.saturating_add_signed(by));
    }
}

impl Control {
    pub fn shifted(mut self, by: i64) -> Self {
        if let Self::Subscribe(subscription) = &mut self {
            subscription.window = subscription.window.map(|window| window.shifted(by));
        }
        self
    }
}
