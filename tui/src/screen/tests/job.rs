//! Jobs of many ranks, and NVIDIA's words.

use rocmtop_protocol::process::ProcessKey;
use rocmtop_protocol::*;

use super::fixture::{MS, ROUND, definitions, live_context};
use super::harness::{SMALL, screen_after};
use crate::connections::input::{Input, StreamId};
use crate::state::hub::Hub;
use crate::state::live::Live;
use crate::state::profile::Profile;

const GEMM: Id = 1;
const ALL_REDUCE: Id = 3;

/// Each rank has a GPU, and each machine eight. The `late` ranks start their work 15 ms into each step of 50 ms.
fn job(ranks: u32, late: &[u32], architecture: &str) -> Profile {
    let mut hub = Hub::new(Profile::new(None, Some(Live::default())));
    let mut all = definitions(8);
    for definition in &mut all {
        if let Definition::Gpu(gpu) = definition {
            gpu.architecture = Some(architecture.into());
        }
    }
    let mut probes = Vec::from_iter((0..ranks).map(|rank| (rank, StreamId::unique(), Aggregator::new(None))));
    for (rank, stream, aggregator) in &mut probes {
        let key = ProcessKey {
            host: format!("node{}", *rank / 8),
            pid_namespace: 1,
            pid: 100 + *rank,
            start_time: 1,
        };
        let hello = Hello { key, command: "python train.py".into(), rank: Some(*rank), since: 0 };
        let is_own = |each: &&Definition| !matches!(each, Definition::Gpu(gpu) if gpu.index != *rank % 8);
        let own = Vec::from_iter(all.iter().filter(is_own).cloned());
        own.iter().for_each(|definition| aggregator.define(definition));
        hub.handle(Input::Message(*stream, ProbeMessage::Hello(hello)));
        hub.handle(Input::Message(*stream, ProbeMessage::Definitions(own)));
    }
    for at in (0..40).map(|round| round * ROUND) {
        for (rank, stream, aggregator) in &mut probes {
            let (gpu, start_ms) = (*rank % 8, if late.contains(rank) { 16 } else { 1 });
            let shape =
                Shape { grid: [4096, 1, 1], workgroup: [256, 1, 1], lds_bytes: 1024, scratch_bytes: 0 };
            for (symbol, from_ms, to_ms) in [(GEMM, start_ms, start_ms + 30), (ALL_REDUCE, start_ms + 30, 50)]
            {
                let time = Interval::new(at + from_ms * MS, at + to_ms * MS);
                aggregator.add(&Event::Kernel(Kernel { symbol, gpu, time, shape, ..Kernel::default() }));
            }
            aggregator.add(&Event::Progress { track: Track::Kernels(gpu), until: at + ROUND });
            let (update, busy) = aggregator.take();
            let end = RoundEnd::from(Status { at: at + ROUND, ..Status::default() });
            for message in [
                ProbeMessage::Busy(busy),
                ProbeMessage::Update(update.into()),
                ProbeMessage::RoundEnd(end.into()),
            ] {
                hub.handle(Input::Message(*stream, message));
            }
        }
    }
    hub.into_profile()
}

#[test]
fn the_odd_one_of_64_ranks_is_on_the_first_screen() {
    let profile = job(64, &[37], "gfx942");
    insta::assert_snapshot!("64_ranks", screen_after(&profile, live_context(), "", SMALL));
    insta::assert_snapshot!("64_ranks_large", screen_after(&profile, live_context(), "", (160, 45)));
    for size in [(1, 30), (9, 30), (33, 5), (50, 33)] {
        assert_eq!(screen_after(&profile, live_context(), "", size).lines().count(), usize::from(size.1));
    }
}

#[test]
fn only_the_late_ranks_are_called_odd() {
    for (ranks, late, title) in [
        (8, &[][..], "8 ranks spend their time alike"),
        (2, &[0], "Of 2 ranks, rank 0 is the odd one ─"),
        (2, &[1], "Of 2 ranks, rank 1 is the odd one ─"),
        (16, &[8, 9, 10], "is the odd one, and 2 more differ"),
    ] {
        let screen = screen_after(&job(ranks, late, "gfx942"), live_context(), "", (100, 24));
        assert!(screen.contains(title), "{screen}");
    }
}

#[test]
fn words_follow_the_vendor() {
    for (architecture, own, foreign) in
        [("gfx942", ["LDS", "orkgroup"], "shared mem"), ("sm_90", ["shared mem", "block"], "LDS")]
    {
        let profile = job(1, &[], architecture);
        for keys in ["", "\n", "?"] {
            let screen = screen_after(&profile, live_context(), keys, (160, 70));
            assert!(own.iter().all(|word| screen.contains(word)) && !screen.contains(foreign), "{screen}");
        }
    }
}
