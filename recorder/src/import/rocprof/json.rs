//! rocprofv3's JSON. Its records give names by number, from lists that normally precede them.

use std::collections::BTreeMap;
use std::io::{self, Read};

use foldhash::HashMap;
use rocmtop_protocol::*;
use serde_json::Value;

use super::{CountedDispatches, domain_of};
use crate::import::json::{Cursor, Stream, small_value};
use crate::import::numbers::{self, thread_id};
use crate::import::{Reading, shape};
use crate::staging::Process;
use crate::text::direction_in;

/// Every kind of record has some of these.
#[derive(Default)]
struct Record {
    kind: u64,
    operation: u64,
    thread: u64,
    correlation: u64,
    start: Option<u64>,
    end: Option<u64>,
    stream: Option<u64>,
    agent: u64,
    target: u64,
    bytes: Option<u64>,
    queue: u64,
    kernel: Option<u64>,
    dispatch: u64,
    grid: [u64; 3],
    workgroup: [u64; 3],
    lds: Option<u64>,
    scratch: Option<u64>,
    /// Summed over their instances.
    counters: BTreeMap<u64, f64>,
}

/// The number in an object such as `{"handle": 7}`.
#[inline(always)]
fn member(cursor: &mut Cursor<'_>, wanted: &[u8]) -> Option<u64> {
    let mut found = None;
    cursor.members(|key, value| {
        if key == wanted { value.integer().map(|number| found = Some(number)) } else { value.skip() }
    })?;
    found
}

#[inline(always)]
fn sides(cursor: &mut Cursor<'_>) -> Option<[u64; 3]> {
    let mut sides = [0; 3];
    cursor.members(|key, value| match key {
        &[axis @ b'x'..=b'z'] => value.integer().map(|side| sides[usize::from(axis - b'x')] = side),
        _ => value.skip(),
    })?;
    Some(sides)
}

impl Record {
    fn read(&mut self, cursor: &mut Cursor<'_>, depth: u8) -> Option<()> {
        cursor.members(|key, value| {
            match key {
                b"kind" => self.kind = value.integer()?,
                b"operation" => self.operation = value.integer()?,
                b"thread_id" => self.thread = value.integer()?,
                b"correlation_id" => self.correlation = member(value, b"internal")?,
                b"start_timestamp" => self.start = Some(value.integer()?),
                b"end_timestamp" => self.end = Some(value.integer()?),
                b"stream_id" => self.stream = Some(member(value, b"handle")?),
                b"agent_id" | b"src_agent_id" => self.agent = member(value, b"handle")?,
                b"dst_agent_id" => self.target = member(value, b"handle")?,
                b"bytes" => self.bytes = Some(value.integer()?),
                b"queue_id" => self.queue = member(value, b"handle")?,
                b"kernel_id" => self.kernel = Some(value.integer()?),
                b"dispatch_id" => self.dispatch = value.integer()?,
                b"grid_size" => self.grid = sides(value)?,
                b"workgroup_size" => self.workgroup = sides(value)?,
                b"group_segment_size" => self.lds = Some(value.integer()?),
                b"private_segment_size" => self.scratch = Some(value.integer()?),
                b"dispatch_data" | b"dispatch_info" if depth < 2 => self.read(value, depth + 1)?,
                b"records" => value.elements(|record| self.add_counter(record))?,
                _ => value.skip()?,
            }
            Some(())
        })
    }

    fn add_counter(&mut self, cursor: &mut Cursor<'_>) -> Option<()> {
        let (mut counter, mut amount) = (None, None);
        cursor.members(|key, value| match key {
            b"counter_id" => member(value, b"handle").map(|handle| counter = Some(handle)),
            b"value" => numbers::parsed::<f64>(value.raw()?).map(|value| amount = Some(value)),
            _ => value.skip(),
        })?;
        *self.counters.entry(counter?).or_default() += amount?;
        Some(())
    }

    fn time(&self) -> Option<Interval> {
        Some(Interval::new(self.start?, self.end?))
    }

    fn origin(&self) -> Option<Origin> {
        let Self { correlation, stream, .. } = *self;
        Some(Origin { thread: thread_id(self.thread), correlation, stream, ..Origin::default() })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum List {
    Kernels,
    Counters,
    Copies,
    Calls,
}

struct Symbol {
    name: Vec<u8>,
    registers: Option<Registers>,
    /// Most are never used.
    id: Option<Id>,
}

#[derive(Default)]
struct Tool {
    gpus: HashMap<u64, Gpu>,
    counters: HashMap<u64, String>,
    /// The domain and the operations of each kind of record.
    kinds: Vec<(Option<String>, Vec<String>)>,
    /// By correlation.
    messages: HashMap<u64, Vec<u8>>,
    symbols: HashMap<u64, Symbol>,
    counted: CountedDispatches,
    /// Records that came before their names, as after `jq --sort-keys`.
    early: Vec<(List, Record, u64)>,
}

pub fn read(stream: &mut Stream<impl Read>, reading: &mut Reading<'_>) -> io::Result<()> {
    let mut read_process = |stream: &mut Stream<_>| {
        let (mut tool, number) = (Tool::default(), reading.staging.add_process(0));
        let walked = stream.members(&mut |key, stream| tool.member(key, stream, number, reading));
        for (list, record, offset) in std::mem::take(&mut tool.early) {
            tool.stage(list, &record, offset, number, reading)?;
        }
        tool.counted.stage(reading.staging)?;
        reading.staging.process(number).name_gpus(tool.gpus.values());
        walked
    };
    if stream.peek()? == b'[' { stream.elements(&mut read_process) } else { read_process(stream) }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Tool {
    fn member(
        &mut self,
        key: &[u8],
        stream: &mut Stream<impl Read>,
        number: u32,
        reading: &mut Reading<'_>,
    ) -> io::Result<()> {
        match key {
            b"metadata" => describe(&small_value(stream)?, reading.staging.process(number)),
            b"agents" => self.gpus = gpus(&small_value(stream)?),
            b"counters" => stream.records(|cursor, _| {
                let (mut handle, mut name) = (None, None);
                cursor.and_then(|mut cursor| {
                    cursor.members(|key, value| match key {
                        b"id" => member(value, b"handle").map(|id| handle = Some(id)),
                        b"name" => {
                            value.text().map(|text| name = Some(String::from_utf8_lossy(&text).into()))
                        }
                        _ => value.skip(),
                    })
                });
                self.counters.extend(handle.zip(name));
                Ok(())
            })?,
            b"strings" => stream.members(&mut |key, stream| self.strings(key, stream))?,
            b"kernel_symbols" => stream.records(|cursor, _| {
                self.symbols.extend(cursor.and_then(symbol));
                Ok(())
            })?,
            b"buffer_records" | b"callback_records" => stream.members(&mut |key, stream| {
                let list = match key {
                    b"kernel_dispatch" => List::Kernels,
                    b"counter_collection" => List::Counters,
                    b"memory_copy" => List::Copies,
                    _ if key.ends_with(b"_api") => List::Calls,
                    _ => return stream.skip(),
                };
                let has_names = !self.kinds.is_empty() && (!self.symbols.is_empty() || list == List::Calls);
                stream.records(|cursor, offset| {
                    let mut record = Record::default();
                    match cursor.and_then(|mut cursor| record.read(&mut cursor, 0)) {
                        Some(()) if has_names => self.stage(list, &record, offset, number, reading)?,
                        Some(()) => self.early.push((list, record, offset)),
                        None => reading.damaged(format_args!("byte {offset}")),
                    }
                    Ok(())
                })
            })?,
            _ => stream.skip()?,
        }
        Ok(())
    }

    fn strings(&mut self, key: &[u8], stream: &mut Stream<impl Read>) -> io::Result<()> {
        match key {
            b"buffer_records" => {
                let kind = |kind: &Value| {
                    (
                        domain_of(string(&kind["kind"]).as_bytes()),
                        list(&kind["operations"]).iter().map(string).collect(),
                    )
                };
                self.kinds = list(&small_value(stream)?).iter().map(kind).collect();
                Ok(())
            }
            b"marker_api" => stream.records(|cursor, _| {
                let (mut correlation, mut message) = (None, None);
                cursor.and_then(|mut cursor| {
                    cursor.members(|key, value| match key {
                        b"key" => value.integer().map(|key| correlation = Some(key)),
                        _ => value.text().map(|text| message = Some(text.into_owned())),
                    })
                });
                self.messages.extend(correlation.zip(message));
                Ok(())
            }),
            _ => stream.skip(),
        }
    }

    fn gpu(&self, agent: u64) -> Option<GpuIndex> {
        self.gpus.get(&agent).map(|gpu| gpu.index)
    }

    fn kernel(&mut self, record: &Record, process: &mut Process) -> Option<Kernel> {
        let id = record.kernel?;
        let unknown = || Symbol { name: format!("<kernel {id}>").into(), registers: None, id: None };
        let Symbol { name, registers, id } = self.symbols.entry(id).or_insert_with(unknown);
        Some(Kernel {
            symbol: *id.get_or_insert_with(|| process.symbol(name, *registers)),
            gpu: self.gpu(record.agent).unwrap_or(thread_id(record.agent)),
            queue: thread_id(record.queue),
            shape: shape(record.grid, record.workgroup, record.lds, record.scratch),
            sequence: record.dispatch,
            time: record.time()?,
            origin: record.origin(),
        })
    }

    fn operation(&self, record: &Record) -> Option<(Option<&str>, &[u8])> {
        let (domain, operations) = self.kinds.get(record.kind as usize)?;
        Some((domain.as_deref(), operations.get(record.operation as usize)?.as_bytes()))
    }

    fn event(&mut self, list: List, record: &Record, process: &mut Process) -> Option<Event> {
        let (thread, correlation, time) = (thread_id(record.thread), record.correlation, record.time()?);
        if list == List::Kernels {
            return self
                .kernel(record, process)
                .inspect(|kernel| self.counted.forget(kernel))
                .map(Event::Kernel);
        }
        Some(match self.operation(record)? {
            (_, name) if list == List::Copies => {
                let gpu = self.gpu(record.agent).or(self.gpu(record.target));
                Event::Copy(Transfer {
                    gpu,
                    direction: direction_in(name),
                    bytes: record.bytes,
                    time,
                    origin: record.origin(),
                })
            }
            (Some(domain), name) => {
                Event::Api(ApiCall { function: process.function(domain, name), thread, correlation, time })
            }
            (None, name) => {
                process.marker(self.messages.get(&correlation).map_or(name, Vec::as_slice), thread, time)
            }
        })
    }

    fn stage(
        &mut self,
        list: List,
        record: &Record,
        offset: u64,
        number: u32,
        reading: &mut Reading<'_>,
    ) -> io::Result<()> {
        let process = reading.staging.process(number);
        if list != List::Counters {
            let Some(event) = self.event(list, record, process) else {
                reading.damaged(format_args!("byte {offset}"));
                return Ok(());
            };
            return reading.staging.push(number, event);
        }
        self.kernel(record, process).into_iter().for_each(|kernel| self.counted.add(number, kernel));
        let (at, gpu) = (record.start.unwrap_or(0), self.gpu(record.agent).unwrap_or(0));
        record.counters.iter().try_for_each(|(&handle, &value)| {
            let name = self.counters.entry(handle).or_insert_with(|| format!("<counter {handle}>"));
            let counter = reading.staging.process(number).counter(name.as_bytes(), "");
            reading.staging.push(number, Event::Sample { at, gpu, counter, value })
        })
    }
}

fn symbol(mut cursor: Cursor<'_>) -> Option<(u64, Symbol)> {
    let (mut id, mut name, mut counts) = (None, None, [None; 3]);
    cursor.members(|key, value| {
        match key {
            b"kernel_id" => id = Some(value.integer()?),
            b"kernel_name" => name = Some(value.text()?),
            b"formatted_kernel_name" => name = name.take().or(Some(value.text()?)),
            b"arch_vgpr_count" => counts[0] = Some(value.integer()? as u16),
            b"accum_vgpr_count" => counts[1] = Some(value.integer()? as u16),
            b"sgpr_count" => counts[2] = Some(value.integer()? as u16),
            _ => value.skip()?,
        }
        Some(())
    })?;
    let [vector, accumulation, scalar] = counts;
    let registers = vector.zip(scalar).map(|(vector, scalar)| Registers { vector, accumulation, scalar });
    Some((id?, Symbol { name: name?.into_owned(), registers, id: None }))
}

fn gpus(agents: &Value) -> HashMap<u64, Gpu> {
    const GPU: u64 = 2;
    let gpu = |(place, agent): (u64, &Value)| {
        let number = |key: &str| agent[key].as_u64();
        let pci = number("domain").zip(number("location_id"));
        let gpu = Gpu {
            index: number("logical_node_type_id").unwrap_or(place) as GpuIndex,
            pci: pci.map(|(domain, at)| format!("{domain:04x}:{:02x}:{:02x}.0", at >> 8, at >> 3 & 31)),
            // The driver puts the partition where the function would be.
            partition: pci.map_or(0, |(_, at)| at as u32 & 7),
            name: agent["product_name"].as_str().map(Into::into),
            architecture: agent["name"].as_str().map(Into::into),
        };
        Some((agent["id"]["handle"].as_u64()?, gpu))
    };
    (0..).zip(list(agents).iter().filter(|agent| agent["type"] == GPU)).filter_map(gpu).collect()
}

fn describe(metadata: &Value, process: &mut Process) {
    let hello = &mut process.hello;
    hello.key.pid = metadata["pid"].as_u64().map_or(0, thread_id);
    hello.key.host = string(&metadata["node"]["hostname"]);
    hello.command = list(&metadata["command"]).iter().map(string).collect::<Vec<_>>().join(" ");
    process
        .settings
        .extend(metadata["node"]["release"].as_str().map(|release| ("kernel".into(), release.into())));
}
