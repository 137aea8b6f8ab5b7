//! A viewer that takes several rounds at once gets the figures that it would get from each in turn.

use proptest::prelude::*;
use rocmtop_protocol::connection::ViewerEnd;
use rocmtop_protocol::*;

use crate::aggregator::varied_kernels;
use crate::seeded;

/// Returns a probe's messages, with `per_round` kernels in a round. Only the second round has diagnostics.
fn rounds(kernels: &[Kernel], per_round: usize) -> Vec<ProbeMessage> {
    let mut aggregator = Aggregator::new(None);
    let mut messages = Vec::new();
    for (at, round) in (0..).zip(kernels.chunks(per_round)) {
        round.iter().for_each(|&kernel| aggregator.add(&Event::Kernel(kernel)));
        let (update, busy) = aggregator.take();
        let diagnostics =
            (at == 1).then(|| Box::new(Diagnostics { exit_status: Some(3), ..Diagnostics::default() }));
        let end = RoundEnd { diagnostics, ..Status { at, ..Status::default() }.into() };
        messages.extend([
            ProbeMessage::Busy(busy),
            ProbeMessage::Update(Box::new(update)),
            ProbeMessage::RoundEnd(Box::new(end)),
        ]);
    }
    messages.push(ProbeMessage::Goodbye);
    messages
}

fn encoded(messages: &[ProbeMessage]) -> Vec<u8> {
    let mut bytes = wire::greeting();
    messages.iter().for_each(|message| wire::put_message(message, &mut bytes).unwrap());
    bytes
}

/// What a viewer keeps of the messages.
#[derive(Debug, Default, PartialEq)]
struct Kept {
    first_update: Option<Update>,
    sum: Update,
    busy: Vec<BusyIntervals>,
    at: u64,
    diagnostics: Option<Box<Diagnostics>>,
}

fn kept(messages: &[ProbeMessage]) -> Kept {
    let mut kept = Kept::default();
    for message in messages.iter().take_while(|&message| *message != ProbeMessage::Goodbye).cloned() {
        match message {
            ProbeMessage::Busy(busy) => kept.busy.extend(busy),
            ProbeMessage::Update(update) => {
                kept.sum.merge(&update);
                kept.first_update.get_or_insert(*update);
            }
            ProbeMessage::RoundEnd(end) => {
                kept.at = end.status.at;
                kept.diagnostics = end.diagnostics.or(kept.diagnostics);
            }
            other => panic!("no {other:?} was sent"),
        }
    }
    kept
}

fn updates(messages: &[ProbeMessage]) -> usize {
    messages.iter().filter(|message| matches!(message, ProbeMessage::Update(_))).count()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn joining_changes_no_figure_wherever_the_bytes_are_cut(
        kernels in varied_kernels(),
        per_round in 1..40_usize,
        piece in prop_oneof![1..3000_usize, Just(usize::MAX)],
    ) {
        let sent = rounds(&kernels, per_round);
        let (mut viewer, mut joined) = (ViewerEnd::default(), Vec::new());
        for bytes in encoded(&sent).chunks(piece) {
            viewer.feed(bytes);
            viewer.take_messages(true, &mut joined).unwrap();
        }
        prop_assert_eq!(kept(&joined), kept(&sent));
        prop_assert_eq!(joined.last(), Some(&ProbeMessage::Goodbye));
        if piece == usize::MAX {
            prop_assert_eq!(updates(&joined), updates(&sent).min(2));
        }
    }
}

#[test]
fn the_rounds_before_a_damaged_message_are_kept() {
    let mut sent = rounds(&[Kernel { time: Interval::new(1, 8), ..Kernel::default() }; 5], 1);
    sent.pop();
    let (mut viewer, mut joined) = (ViewerEnd::default(), Vec::new());
    viewer.feed(&[encoded(&sent), u32::MAX.to_le_bytes().into()].concat());
    assert!(viewer.take_messages(true, &mut joined).is_err());
    assert_eq!(kept(&joined), kept(&sent));
}
