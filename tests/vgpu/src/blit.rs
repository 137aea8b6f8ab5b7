//! Host versions of the runtimes' own copy and fill kernels.
//!
//! Arguments are read as 64-bit words; two 32-bit ones share a word. Their layouts changed between ROCm
//! releases under the same names, so they are told apart by their values.

use crate::config;
use crate::ffi::bus::Address;
use crate::memory::translate;

struct Arguments(Address);

impl Arguments {
    fn word(&self, index: u64) -> u64 {
        self.0.at(8 * index).read()
    }

    fn low(&self, index: u64) -> u64 {
        self.word(index) & 0xffff_ffff
    }

    fn high(&self, index: u64) -> u64 {
        self.word(index) >> 32
    }

    fn pointer(&self, index: u64) -> Address {
        translate(self.word(index))
    }
}

fn copy(target: u64, source: u64, bytes: u64) -> u64 {
    translate(target).copy_from(translate(source), bytes);
    bytes
}

fn fill(target: u64, bytes: u64, pattern: Address, pattern_bytes: u64) -> u64 {
    let target = translate(target);
    let mut done = bytes.min(pattern_bytes);
    target.copy_from(pattern, done);
    while done > 0 && done < bytes {
        let step = done.min(bytes - done);
        target.at(done).copy_from(target, step);
        done += step;
    }
    bytes
}

/// Runs one of HIP's kernels and returns the bytes moved; `None` if `name` is the program's own.
pub fn run_hip_builtin(name: &str, arguments: Address) -> Option<u64> {
    let a = Arguments(arguments);
    Some(match name.strip_prefix("__amd_rocclr_")? {
        "copyBuffer" => copy_buffer(&a),
        "copyBufferAligned" => {
            let unit = a.low(5);
            copy(a.word(1) + a.word(3) * unit, a.word(0) + a.word(2) * unit, a.word(4) * unit)
        }
        "copyBufferRect" | "copyBufferRectAligned" => copy_rectangle(&a),
        "fillBufferAligned" => fill_five_pointers(&a).unwrap_or_else(|| fill_buffer(&a)),
        "fillBuffer" => fill_buffer(&a),
        "fillBufferAligned2D" => fill_four_pointers(&a, a.word(8), a.word(9)),
        _ => {
            config::debug(format_args!("{name} does nothing here"));
            0
        }
    })
}

fn copy_buffer(a: &Arguments) -> u64 {
    let (source, target) = (a.word(0), a.word(1));
    let offset_copy = |bytes: u64| copy(target + a.word(3), source + a.word(2), bytes);
    if a.word(6) == target.wrapping_add(a.word(3)).wrapping_add(a.word(4)).wrapping_sub(a.low(5)) {
        offset_copy(a.word(4)) // ROCm 6.1: offsets and an end
    } else if a.word(4).wrapping_sub(target) <= a.word(2) {
        copy(target, source, a.word(2)) // ROCm 6 and later: an end pointer
    } else if a.low(5) == 8 {
        offset_copy(a.word(4)) // ROCm 5, counted in bytes
    } else {
        offset_copy((a.word(4) - 1) * 4 + a.low(5)) // ROCm 5, counted in words and a remainder
    }
}

/// Two pointers, then three vectors of four: (row, slice, origin) for each side, and the extent.
fn copy_rectangle(a: &Arguments) -> u64 {
    let (width, rows, slices, unit) = (a.word(12), a.word(13), a.word(14), a.word(15).max(1));
    let place = |base: u64, side: u64, y: u64, z: u64| {
        a.word(base) + (a.word(side + 2) + y * a.word(side) + z * a.word(side + 1)) * unit
    };
    let lines = (0..slices).flat_map(|z| (0..rows).map(move |y| (y, z)));
    lines.map(|(y, z)| copy(place(1, 8, y, z), place(0, 4, y, z), width * unit)).sum()
}

fn fill_buffer(a: &Arguments) -> u64 {
    let has_end_pointer = a.word(0) != 0 && a.word(1) != 0 && a.word(3) >= a.word(0);
    if has_end_pointer {
        fill(a.word(0), a.word(3) - a.word(0), a.pointer(1), a.low(2) * a.high(2))
    } else {
        fill_four_pointers(a, 1, 0)
    }
}

/// Pointers to 1-, 2-, 4- and 8-byte units, of which one is set; then the pattern and the extent.
fn fill_four_pointers(a: &Arguments, rows: u64, row_units: u64) -> u64 {
    let which = (0..4).rev().find(|&index| a.word(index) != 0).unwrap_or(0);
    let unit = 1 << which;
    let pattern_bytes = a.low(5) * unit;
    let row = |y: u64| a.word(which) + (a.word(6) + y * row_units) * unit;
    (0..rows).map(|y| fill(row(y), a.word(7) * pattern_bytes, a.pointer(4), pattern_bytes)).sum()
}

/// ROCm 6.1 alone has five typed pointers, then the pattern, its size, an offset and the end.
fn fill_five_pointers(a: &Arguments) -> Option<u64> {
    let mut set = (0..5).filter(|&index| a.word(index) != 0);
    // Every other layout has its pattern among the first five too.
    let (Some(which), None) = (set.next(), set.next()) else { return None };
    let unit = 1 << which;
    let target = a.word(which) + a.word(7) * unit;
    Some(fill(target, a.word(8) - target, a.pointer(5), a.low(6) * unit))
}

/// ROCr's three blit kernels have no symbols. Each passes its thread count, each in a different place.
pub fn run_rocr_blit(arguments: Address, group_width: u64, grid_width: u32) -> Option<(&'static str, u64)> {
    let a = Arguments(arguments.non_null().filter(|_| group_width == 64)?);
    let threads = u64::from(grid_width);
    if a.high(3) == threads {
        return Some(("<rocr fill>", fill(a.word(0), a.word(2) - a.word(0), arguments.at(24), 4)));
    }
    // The misaligned copy has fewer phases.
    let end = if (a.word(0) ^ a.word(1)) & 3 == 0 { 8 } else { 4 };
    let bytes = a.word(end).wrapping_sub(a.word(0));
    let is_copy = a.low(end + 2) == threads && bytes == a.word(end + 1).wrapping_sub(a.word(1));
    is_copy.then(|| ("<rocr copy>", copy(a.word(1), a.word(0), bytes)))
}
