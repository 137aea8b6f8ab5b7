//! Codes a list of events as [`super::relative`] does, several times as quickly. Kernels and calls are nearly all
//! of a trace, so only they are spelled out here.

use super::relative::{Previous, Relative, Series, restore, step_to};
use crate::{ApiCall, Event, Interval, Kernel, Origin, Shape};

const KERNEL: u8 = 0;
const API: u8 = 3;

struct Input<'a> {
    bytes: &'a [u8],
    previous: Previous,
}

impl Input<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    #[inline(always)]
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (mut value, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return value.try_into().ok();
            }
            shift += 7;
        }
    }

    #[inline(always)]
    fn step(&mut self, series: Series) -> Option<u64> {
        let step = self.number()?;
        Some(restore(&mut self.previous, series, step))
    }

    #[inline(always)]
    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        match self.byte()? {
            0 => Some(None),
            1 => read(self).map(Some),
            _ => None,
        }
    }

    #[inline(always)]
    fn event(&mut self) -> Option<Event> {
        let whole = self.bytes;
        Some(match self.byte()? {
            KERNEL => Event::Kernel(Kernel {
                symbol: self.number()?,
                gpu: self.number()?,
                queue: self.number()?,
                shape: Shape {
                    grid: [self.number()?, self.number()?, self.number()?],
                    workgroup: [self.number()?, self.number()?, self.number()?],
                    lds_bytes: self.number()?,
                    scratch_bytes: self.number()?,
                },
                sequence: self.step(Series::Sequence)?,
                time: Interval::new(self.step(Series::DeviceTime)?, self.step(Series::DeviceTime)?),
                origin: self.optional(|input| {
                    Some(Origin {
                        enqueued: input.step(Series::Enqueued)?,
                        thread: input.number()?,
                        correlation: input.step(Series::Correlation)?,
                        stream: input.optional(Self::number)?,
                        range: input.optional(Self::number)?,
                    })
                })?,
            }),
            API => Event::Api(ApiCall {
                function: self.number()?,
                thread: self.number()?,
                correlation: self.step(Series::Correlation)?,
                time: Interval::new(self.step(Series::HostTime)?, self.step(Series::HostTime)?),
            }),
            _ => {
                let mut event: Event;
                (event, self.bytes) = postcard::take_from_bytes(whole).ok()?;
                event.visit(&mut |series, value| *value = restore(&mut self.previous, series, *value));
                event
            }
        })
    }
}

/// The events at the start of `bytes`, and what follows them. `None` if they are damaged.
pub fn events(bytes: &[u8]) -> Option<(Vec<Event>, &[u8])> {
    let mut input = Input { bytes, previous: Previous::default() };
    let count: usize = input.number()?;
    // A false count must cost no memory.
    let mut events = Vec::with_capacity(count.min(1 << 12));
    for _ in 0..count {
        events.push(input.event()?);
    }
    Some((events, input.bytes))
}

/// Longer than any event, and indexed by a `u8` without a check.
const ROOM: usize = 256;

/// Spelled out and not a loop, so that the processor learns each field's usual length.
macro_rules! numbers {
    ($output:ident; $($value:expr),*) => { $($output.number($value);)* };
}

struct Output<'a> {
    bytes: &'a mut [u8; ROOM],
    length: u8,
}

impl Output<'_> {
    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.bytes[usize::from(self.length)] = byte;
        self.length = self.length.wrapping_add(1);
    }

    #[inline(always)]
    fn number(&mut self, value: impl Into<u64>) {
        let mut value = value.into();
        while value >= 0x80 {
            self.byte(value as u8 | 0x80);
            value >>= 7;
        }
        self.byte(value as u8);
    }

    #[inline(always)]
    fn optional(&mut self, value: Option<impl Into<u64>>) {
        self.number(value.is_some());
        value.into_iter().for_each(|value| self.number(value));
    }

    #[inline(always)]
    fn event(&mut self, event: &Event, previous: &mut Previous) {
        let mut step = |series: Series, value: u64| step_to(previous, series, value);
        match *event {
            Event::Kernel(Kernel { symbol, gpu, queue, shape, sequence, time, origin }) => {
                let Shape { grid: [x, y, z], workgroup: [a, b, c], lds_bytes, scratch_bytes } = shape;
                self.byte(KERNEL);
                numbers!(self; symbol, gpu, queue, x, y, z, a, b, c, lds_bytes, scratch_bytes);
                self.number(step(Series::Sequence, sequence));
                self.number(step(Series::DeviceTime, time.start));
                self.number(step(Series::DeviceTime, time.end));
                self.number(origin.is_some());
                if let Some(Origin { enqueued, thread, correlation, stream, range }) = origin {
                    self.number(step(Series::Enqueued, enqueued));
                    self.number(thread);
                    self.number(step(Series::Correlation, correlation));
                    self.optional(stream);
                    self.optional(range);
                }
            }
            Event::Api(ApiCall { function, thread, correlation, time }) => {
                numbers!(self; API, function, thread);
                self.number(step(Series::Correlation, correlation));
                self.number(step(Series::HostTime, time.start));
                self.number(step(Series::HostTime, time.end));
            }
            mut other => {
                other.visit(&mut |series, value| *value = step(series, *value));
                self.length = postcard::to_slice(&other, self.bytes).map_or(0, |bytes| bytes.len() as u8);
            }
        }
    }
}

/// Appends what `write` makes of each item, which is under [`ROOM`] bytes, after their count.
#[inline(always)]
fn put_list<T>(items: &[T], out: &mut Vec<u8>, write: impl Fn(&mut Output, &T, &mut Previous)) {
    let (mut buffer, mut previous) = ([0; 16 * ROOM], Previous::default());
    let mut filled = postcard::to_slice(&items.len(), &mut buffer).map_or(0, |bytes| bytes.len());
    let mut items = items.iter().peekable();
    loop {
        while let Some(bytes) = buffer[filled..].first_chunk_mut()
            && let Some(item) = items.next()
        {
            let mut output = Output { bytes, length: 0 };
            write(&mut output, item, &mut previous);
            filled += usize::from(output.length);
        }
        out.extend_from_slice(&buffer[..std::mem::take(&mut filled)]);
        if items.peek().is_none() {
            return;
        }
    }
}

pub fn put_events(events: &[Event], out: &mut Vec<u8>) {
    put_list(events, out, |output, event, previous| output.event(event, previous));
}

pub(crate) fn put_stretches(stretches: &[Interval], out: &mut Vec<u8>) {
    put_list(stretches, out, |output, stretch, previous| {
        output.number(step_to(previous, Series::DeviceTime, stretch.start));
        output.number(step_to(previous, Series::DeviceTime, stretch.end));
    });
}
