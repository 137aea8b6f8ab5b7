//! A made-up run with a fixed clock, for the screen's tests.

use rocmtop_protocol::process::ProcessKey;
use rocmtop_protocol::*;
use rocmtop_recorder::Sink;

use crate::connections::input::{Input, StreamId};
use crate::screen::model::context::Context;
use crate::state::hub::Hub;
use crate::state::live::Live;
use crate::state::profile::Profile;
use crate::state::timeline::{TimelineBuilder, TimelineFetch};
use crate::system::machine::{Access, Device, GpuProcess, Machine};

pub const MS: u64 = 1_000_000;
pub const ROUND: u64 = 50 * MS;
const SYMBOLS: [&str; 4] = [
    "Cijk_Ailk_Bljk_HHS_BH_MT128x128x32_MI16x16x16x1_SN_1LDSB0_WG32_8_1.kd",
    "_Z4gemmILi256ELi128EEvPf.kd",
    "evil\x1b[2Jname.kd",
    "ncclDevKernel_AllReduce.kd",
];

pub fn definitions(gpus: u32) -> Vec<Definition> {
    let gpu = |index| Gpu {
        index,
        pci: Some(format!("0000:0{index}:00.0")),
        partition: 0,
        name: Some("AMD Instinct MI300X".into()),
        architecture: Some("gfx942".into()),
    };
    let registers = Some(Registers { vector: 128, accumulation: Some(64), scalar: 96 });
    let symbols =
        (0..).zip(SYMBOLS).map(|(id, name)| Definition::Symbol { id, name: name.into(), registers });
    let functions = (0..)
        .zip(["hipLaunchKernel", "hipStreamSynchronize"])
        .map(|(id, name)| Definition::Function { id, domain: "hip".into(), name: name.into() });
    let counters = (0..)
        .zip(["memory_held", "kernels_in_flight", "launch_rate", "copy_bandwidth"])
        .map(|(id, name)| Definition::Counter { id, name: name.into(), unit: String::new() });
    let ranges = [(0, None, "step"), (1, Some(0), "forward")].map(|(id, parent, name)| Definition::Range {
        id,
        parent,
        name: name.into(),
    });
    (0..gpus)
        .map(gpu)
        .map(Definition::Gpu)
        .chain(symbols)
        .chain(functions)
        .chain(counters)
        .chain(ranges)
        .collect()
}

/// The events of one step of 50 ms on a GPU, with kernels of 20, 10 and 5 ms. Every fourth second is idle.
fn step(gpu: u32, at: u64) -> Vec<Event> {
    let between = |from_us: u64, to_us: u64| Interval::new(at + from_us * 1000, at + to_us * 1000);
    let samples = (0..)
        .zip([3.0 * f64::from(1 << 30), 2.0, 60.0, 2e7])
        .map(|(counter, value)| Event::Sample { at, gpu, counter, value });
    if at / (1000 * MS) % 4 == 3 {
        return samples.collect();
    }
    let shape = Shape { grid: [4096, 2, 1], workgroup: [256, 1, 1], lds_bytes: 32768, scratch_bytes: 0 };
    let origin = Some(Origin {
        enqueued: at + 3000,
        thread: 1,
        correlation: 1,
        stream: Some(0),
        range: Some(1),
        site: None,
    });
    let kernel =
        |symbol, time| Event::Kernel(Kernel { symbol, gpu, shape, time, origin, ..Kernel::default() });
    let call = |function, time| Event::Api(ApiCall { function, thread: 1, correlation: 0, time, site: None });
    let copy = Transfer {
        gpu: Some(gpu),
        direction: Direction::HostToDevice,
        bytes: Some(1 << 20),
        time: between(0, 50),
        origin,
    };
    let work = [
        kernel(0, between(100, 20_100)),
        kernel(1, between(20_105, 30_105)),
        kernel(2, between(30_405, 35_405)),
        call(0, between(0, 4)),
        call(1, between(10, 35_410)),
        Event::Copy(copy),
        Event::Range(Range { range: 0, thread: 1, time: between(0, 40_000) }),
        Event::Range(Range { range: 1, thread: 1, time: between(0, 9) }),
    ];
    samples.chain(work).collect()
}

/// Twenty seconds of work. If `stuck`, three events are then lost, and a kernel runs on for four seconds.
pub fn made_up_run(gpus: u32, stuck: bool) -> Profile {
    let mut hub = Hub::new(Profile::new(None, Some(Live::default())));
    let mut aggregator = Aggregator::new(None);
    let stream = StreamId::unique();
    let mut send = |message| hub.handle(Input::Message(stream, message));
    let key = ProcessKey { host: "node7".into(), pid_namespace: 1, pid: 4242, start_time: 1 };
    send(ProbeMessage::Hello(Hello { key, command: "python train.py".into(), rank: Some(3), since: 0 }));
    for definition in &definitions(gpus) {
        aggregator.define(definition);
    }
    send(ProbeMessage::Definitions(definitions(gpus)));
    for at in (0..if stuck { 480 } else { 400 }).map(|round| round * ROUND) {
        let mut status = Status { at: at + ROUND, runtime: "HIP 7.2".into(), ..Status::default() };
        if at < 20_000 * MS {
            for event in (0..gpus).flat_map(|gpu| step(gpu, at)) {
                aggregator.add(&event);
            }
        } else {
            aggregator.add(&Event::Lost { at, count: if at == 20_000 * MS { 3 } else { 0 } });
            status.running.push(Running { gpu: 0, symbol: 3, since: 20_000 * MS });
            status.notes.push(Note {
                text: "3 packets of an unknown type passed on without being timed".into(),
                incomplete: false,
            });
        }
        for gpu in 0..gpus {
            aggregator
                .add(&Event::Progress { track: Track::Kernels(gpu), until: status.at.min(20_000 * MS) });
        }
        let threads = vec![OpenOnThread {
            thread: 1,
            call: Some((1, at.min(20_000 * MS))),
            range: Some((0, at.min(20_000 * MS))),
        }];
        let collectives_enqueued = status.running.len() as u64;
        let in_flight = Some(InFlight { threads, collectives_enqueued, ..InFlight::default() });
        let (update, busy) = aggregator.take();
        send(ProbeMessage::Busy(busy));
        send(ProbeMessage::Update(Box::new(update)));
        send(ProbeMessage::RoundEnd(Box::new(RoundEnd { in_flight, ..status.into() })));
    }
    hub.into_profile()
}

/// The context of a launched program that is still running.
pub fn live_context() -> Context {
    let output =
        Some((1..=30).map(|step| format!("step {step}: loss {:.3}", 9.0 / f64::from(step))).collect());
    Context {
        title: "python train.py".into(),
        status: "live".into(),
        program_is_running: true,
        can_record: true,
        is_live: true,
        output,
        ..Context::default()
    }
}

pub fn machine() -> Machine {
    let device = Device {
        name: Some("AMD Instinct MI300X".into()),
        memory_used_bytes: Some(3e9),
        memory_total_bytes: Some(2e11),
        power_watts: Some(412.0),
        power_cap_watts: Some(750.0),
        celsius: Some(71.0),
        ..Device::default()
    };
    let process = |pid, access| GpuProcess {
        pid,
        key: None,
        command: "python \x1b[2J".into(),
        gpus: vec![(0, 1 << 30)],
        access,
    };
    Machine {
        host: "node7".into(),
        devices: vec![device],
        processes: Some(vec![process(77, Access::NoProbe), process(4242, Access::Attachable)]),
    }
}

/// The timeline of the first GPU of `profile`, which must come from [`made_up_run`].
pub fn timeline(profile: &Profile) -> TimelineFetch {
    let events: Vec<_> = (0..400).flat_map(|round| step(0, round * ROUND)).collect();
    let mut builder = TimelineBuilder::default();
    builder.receive(0, &ProbeMessage::Definitions(definitions(1))).unwrap();
    builder.receive(0, &ProbeMessage::Events(events.into())).unwrap();
    TimelineFetch::Ready(builder.finish(&profile.session))
}
