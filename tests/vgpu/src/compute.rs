//! A few kernels that the virtual GPU really carries out, following their arguments, so that a replay has results to get
//! right. They are known by name, and declared in `tests/programs/computing.h`.

use crate::ffi::bus::Address;
use crate::memory::translate;

fn at(array: u64, index: u64) -> Address {
    translate(array).at(4 * index)
}

fn add(out: u64, left: u64, right: u64, count: u64) {
    (0..count).for_each(|index| {
        at(out, index).write(at(left, index).read::<u32>().wrapping_add(at(right, index).read()))
    });
}

/// No more elements are done than there are work-items.
pub fn run(name: &str, arguments: Address, work_items: u64) {
    let word = |index: u64| arguments.at(8 * index).read::<u64>();
    let count = |index: u64| (word(index) & 0xffff_ffff).min(work_items);
    match name {
        // The second has its four in a structure, which lies in memory just as they would.
        "vector_add" | "add_by_structure" => add(word(0), word(1), word(2), count(3)),
        "add_by_table" => {
            let [out, left, right, count] = translate(word(0)).read::<[u64; 4]>();
            add(out, left, right, (count & 0xffff_ffff).min(work_items));
        }
        "reduce_sum" => at(word(0), 0)
            .write((0..count(2)).fold(0_u32, |sum, index| sum.wrapping_add(at(word(1), index).read()))),
        "list_sum" => {
            let nodes = std::iter::successors(Some(word(1)).filter(|&head| head != 0), |&node| {
                Some(translate(node).read::<u64>()).filter(|&next| next != 0)
            });
            at(word(0), 0).write(nodes.fold(0_u32, |sum, node| sum.wrapping_add(at(node, 2).read())));
        }
        // Unlike a sum, it tells the order of its launches.
        "mix_in" => {
            at(word(0), 0).write(at(word(0), 0).read::<u32>().wrapping_mul(31).wrapping_add(word(1) as u32))
        }
        _ => {}
    }
}
