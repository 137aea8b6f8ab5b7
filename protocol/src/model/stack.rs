//! Call stacks, and the time that is charged to them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::breakdown::Cause;
use super::definition::Id;
use super::interval::Interval;
use super::stats::Merge;

/// A process has at most this many pairs of a stack and a [`Charged`]. Time for further pairs has no stack.
pub const MAX_CHARGES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FrameKind {
    /// A kind from a later release is read as this one too.
    #[default]
    Native,
    Python,
    /// An operator of a framework, or a call of a library such as rocBLAS.
    Operator,
    /// This is no code, but says what the thread was doing there, such as collecting garbage.
    State,
}

/// One input of an operator.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Input {
    /// The shape is empty for a scalar, and for an input that is no tensor.
    pub shape: Vec<u64>,
    /// The type of the elements, such as `bfloat16`. It is empty for an input that is no tensor.
    pub dtype: String,
    /// The value of a whole number, a flag or a list of them. It is taken only where it decides how much work an
    /// operator does, as a convolution's strides do.
    pub values: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    /// A probe spells a native function as its symbol, so mangled.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The path of the executable or shared library that holds a native frame. An operator that is a library's call has
    /// the name of the interface, which is `BLAS` or `NCCL`.
    pub library: Option<String>,
    /// An operator's inputs. The list is empty if they were not taken.
    pub inputs: Vec<Input>,
}

impl Frame {
    /// These are the functions of the frames of the kind [`FrameKind::State`].
    pub const GARBAGE_COLLECTION: &str = "(garbage collection)";
    pub const WAITING_FOR_GIL: &str = "(waiting for the GIL)";
    /// The frames before this one are those of the forward pass, and those after it of the backward pass.
    pub const BACKWARD: &str = "(backward)";
    /// The frames before this one launched a graph, and those after it captured the kernel.
    pub const GRAPH: &str = "(graph)";
    /// This stands for frames that could not be read, or for which the table of stacks had no room.
    pub const MISSING: &str = "(frames missing)";

    pub fn state(function: &str) -> Self {
        Self { kind: FrameKind::State, function: Some(function.into()), ..Self::default() }
    }

    pub fn operator(name: impl Into<String>, inputs: Vec<Input>) -> Self {
        Self { kind: FrameKind::Operator, function: Some(name.into()), inputs, ..Self::default() }
    }

    pub fn is_state(&self, function: &str) -> bool {
        self.kind == FrameKind::State && self.function.as_deref() == Some(function)
    }
}

/// Where in its library a native frame is, so that a viewer can look its line up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeAddress {
    /// An address inside the instruction, as the library was linked.
    pub address: u64,
    /// When the library's file was last modified, in nanoseconds since 1970. Another file has other lines.
    pub modified_ns: u64,
}

/// The stack from which a call was made or GPU work was launched. It is packed, so that events do not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSite(NonZeroU32);

impl CallSite {
    /// Stacks have ids below this.
    pub const STACKS: Id = 1 << 24;
    const LATER_KERNEL: u32 = 1;
    const RARITY_SHIFT: u32 = 1;
    const STACK_SHIFT: u32 = 6;

    /// The stack was taken with a probability of one in 2 to the power of `rarity`, which is at most 31.
    pub fn new(stack: Id, rarity: u32) -> Self {
        let bits = (stack % Self::STACKS + 1) << Self::STACK_SHIFT | rarity.min(31) << Self::RARITY_SHIFT;
        Self(NonZeroU32::new(bits).unwrap_or(NonZeroU32::MAX))
    }

    pub fn stack(self) -> Id {
        (self.0.get() >> Self::STACK_SHIFT).wrapping_sub(1)
    }

    pub fn rarity(self) -> u32 {
        self.0.get() >> Self::RARITY_SHIFT & 31
    }

    /// Says that the innermost operator has launched a kernel before in this call, so that the call counts once.
    pub fn of_later_kernel(self) -> Self {
        Self(self.0 | Self::LATER_KERNEL)
    }

    pub fn is_of_later_kernel(self) -> bool {
        self.0.get() & Self::LATER_KERNEL != 0
    }

    pub fn to_bits(self) -> u32 {
        self.0.get()
    }

    pub fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(Self)
    }
}

/// Where a thread was, outside its calls of the GPU's runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadStack {
    pub thread: u32,
    pub stack: Id,
    /// The thread had this stack all this time. The spans of one thread do not overlap, and a sample is an instant.
    pub time: Interval,
    /// This is set for a sample, which stands for this much time.
    pub weight_ns: Option<u64>,
    /// The thread for which this one runs backward passes. The stack is that one's, and so are its ranges.
    pub leader: Option<u32>,
}

/// What is charged to a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Charged {
    /// The time of the kernels with this symbol that were launched there.
    Kernel(Id),
    /// The time in the calls of this function that were made there. Launches are not listed.
    Call(Id),
    /// The GPU's idle time while the thread was there. The cause is the host, a launch, or another call.
    Idle(Cause),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub total_ns: u64,
    /// This counts kernels or calls.
    pub calls: u64,
    /// This counts the kernels that were the first of their operator's call.
    pub operator_calls: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    /// This has what was certain to be seen.
    pub exact: Amount,
    /// This has what a sample showed, divided by its probability.
    pub sampled: Amount,
}

impl Charge {
    pub(crate) fn add(&mut self, site: CallSite, total_ns: u64, calls: u64) {
        let operator_calls = if site.is_of_later_kernel() { 0 } else { calls };
        let [total_ns, calls, operator_calls] =
            [total_ns, calls, operator_calls].map(|count| count.saturating_mul(1 << site.rarity()));
        let part = if site.rarity() == 0 { &mut self.exact } else { &mut self.sampled };
        part.merge(&Amount { total_ns, calls, operator_calls });
    }
}

/// Time by stack. The totals, of which these are parts, are in the other stats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StackStats {
    pub charges: BTreeMap<(Charged, Id), Charge>,
    /// This counts the charges that were left out beyond [`MAX_CHARGES`].
    pub overflowed: Option<u64>,
}

impl StackStats {
    pub fn add(&mut self, key: (Charged, Id), charge: &Charge) {
        if self.charges.len() < MAX_CHARGES || self.charges.contains_key(&key) {
            self.charges.entry(key).or_default().merge(charge);
        } else {
            self.overflowed.get_or_insert(0).merge(&1);
        }
    }

    /// Turns the charges of a sample of the kernels into estimates for all.
    pub(crate) fn scale_kernels(&mut self, one_in: u64) {
        self.charges.retain(|(charged, _), _| !matches!(charged, Charged::Idle(_)));
        for (_, charge) in self.charges.iter_mut().filter(|((of, _), _)| matches!(of, Charged::Kernel(_))) {
            let Charge { exact, mut sampled } = std::mem::take(charge);
            sampled.merge(&exact);
            for _ in 0..one_in {
                charge.sampled.merge(&sampled);
            }
        }
    }
}

impl Merge for Amount {
    fn merge(&mut self, later: &Self) {
        self.total_ns.merge(&later.total_ns);
        self.calls.merge(&later.calls);
        self.operator_calls.merge(&later.operator_calls);
    }
}

impl Merge for Charge {
    fn merge(&mut self, later: &Self) {
        self.exact.merge(&later.exact);
        self.sampled.merge(&later.sampled);
    }
}

impl Merge for StackStats {
    fn merge(&mut self, later: &Self) {
        for (&key, charge) in &later.charges {
            self.add(key, charge);
        }
        if let Some(count) = &later.overflowed {
            self.overflowed.get_or_insert(0).merge(count);
        }
    }
}
