//! What a thread records about its calls of the library.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::functions::{Count, DTYPES, Operation, Role};
use crate::core::variables;
use crate::host::journal::{Journal, Topic};
use crate::host::stacks::labels::{self, Label};
use crate::host::stacks::noted::NotedStack;
use crate::host::stacks::{gate, operators};
use crate::sys::memory;

/// A communicator that does not block returns this from a call that it has accepted.
const IN_PROGRESS: u32 = 7;
/// This names our frame among a thread's open operators. A framework's tokens are the addresses of its own objects.
const TOKEN: usize = 2;

/// One rank's end of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub id: u64,
    pub rank: u32,
    pub ranks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signature {
    pub name: &'static str,
    pub dtype: Option<&'static str>,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub identity: Identity,
    pub signature: Signature,
    pub stream: u64,
    pub stack: Option<NotedStack>,
}

#[derive(Clone, Copy)]
pub enum Record {
    Created(Identity),
    /// This is written before the call, which may block until the peers come.
    Called(Call),
    /// The library has refused the thread's last call.
    Refused,
    /// The thread's calls since its last such record have launched their kernels, or have been captured into a graph
    /// under the label.
    Launched {
        label: Option<Label>,
    },
    Aborted(Identity),
}

/// Returns the call that a kernel on `stream` belongs to. A group has a call for each of its communicators, and only the
/// stream tells them apart.
pub fn owner_of_kernel<T>(calls: &mut [T], stream: Option<u64>, stream_of: fn(&T) -> u64) -> Option<&mut T> {
    let is_alone = calls.len() == 1;
    let mut candidates = calls.iter_mut().filter(|call| is_alone || stream == Some(stream_of(call)));
    let (Some(call), None) = (candidates.next(), candidates.next()) else { return None };
    Some(call)
}

pub static JOURNAL: Journal<Record> = Journal::new(Topic::Collectives);
static HAVE_BEGUN: AtomicBool = AtomicBool::new(false);
static HAS_MISSED_SOME: AtomicBool = AtomicBool::new(false);

thread_local! {
    static GROUP_DEPTH: Cell<u32> = const { Cell::new(0) };
    /// The first function of the open group, with its type and its count.
    static FIRST_OF_GROUP: Cell<Option<(&'static CStr, Option<&'static str>, u64)>> = const { Cell::new(None) };
}

pub fn have_begun() -> bool {
    HAVE_BEGUN.load(Relaxed)
}

pub fn note_missed_if(has_missed: bool) {
    HAS_MISSED_SOME.fetch_or(has_missed, Relaxed);
}

pub fn may_have_missed_some() -> bool {
    HAS_MISSED_SOME.load(Relaxed) || variables::was_injected()
}

fn write(record: Record) {
    HAVE_BEGUN.store(true, Relaxed);
    if !JOURNAL.write(record) {
        note_missed_if(true);
        crate::core::loss::Loss::HostBacklog.count();
    }
}

pub struct OpenCall {
    role: Role,
    was_recorded: bool,
    has_frame: bool,
}

fn record_call(function: &'static CStr, operation: Operation, arguments: &[u64], identity: Identity) {
    let dtype = DTYPES.get(arguments[operation.dtype] as u32 as usize);
    let count = match operation.count {
        Count::All => Some(arguments[operation.dtype - 1]),
        Count::OfOneRank => arguments[operation.dtype - 1].checked_mul(identity.ranks.into()),
        Count::Nothing => None,
    };
    let bytes = count.zip(dtype).and_then(|(count, (.., bytes))| count.checked_mul(*bytes));
    let signature = Signature { name: operation.name, dtype: dtype.map(|&(name, ..)| name), bytes };
    let (stream, stack) = (arguments[operation.communicator + 1], NotedStack::here_unless_frequent());
    write(Record::Called(Call { identity, signature, stream, stack }));
    let first = (function, signature.dtype.filter(|_| count.is_some()), count.unwrap_or(0));
    FIRST_OF_GROUP.set(FIRST_OF_GROUP.get().or(Some(first)));
}

/// Gives the kernels that are about to be launched a frame that names their operation. Returns whether it has.
fn enter_frame() -> bool {
    let Some((function, dtype, count)) = FIRST_OF_GROUP.take().filter(|_| gate::is_open()) else {
        return false;
    };
    operators::enter_library_call(TOKEN, function.to_bytes(), |inputs| {
        if let Some(index) = operators::DTYPES.iter().position(|&known| Some(known) == dtype) {
            inputs.add(index as u8, &[count]);
        }
    });
    true
}

pub fn before(
    &(function, role): &(&'static CStr, Role),
    arguments: &[u64],
    identify: impl Fn(u64) -> Option<Identity>,
) -> OpenCall {
    let mut was_recorded = false;
    match role {
        Role::Enqueue(operation) => {
            if let Some(identity) = identify(arguments[operation.communicator]) {
                record_call(function, operation, arguments, identity);
                was_recorded = true;
            }
        }
        Role::GroupStart => GROUP_DEPTH.set(GROUP_DEPTH.get() + 1),
        Role::GroupEnd => GROUP_DEPTH.set(GROUP_DEPTH.get().saturating_sub(1)),
        Role::Abort if have_begun() => {
            identify(arguments[0]).into_iter().for_each(|identity| write(Record::Aborted(identity)))
        }
        Role::Abort | Role::Create(_) => {}
    }
    if launches(role) && have_begun() {
        labels::open();
    }
    OpenCall { role, was_recorded, has_frame: launches(role) && enter_frame() }
}

/// Inside a group, only the end of the outermost one launches.
fn launches(role: Role) -> bool {
    matches!(role, Role::Enqueue(_) | Role::GroupEnd) && GROUP_DEPTH.get() == 0
}

impl OpenCall {
    pub fn end(self, arguments: &[u64], status: u32, identify: impl Fn(u64) -> Option<Identity>) {
        if self.has_frame {
            operators::leave(TOKEN);
        }
        if self.was_recorded && ![0, IN_PROGRESS].contains(&status) {
            write(Record::Refused);
        }
        if launches(self.role) && have_begun() {
            write(Record::Launched { label: labels::close() });
        }
        // Inside a group, the communicator is not ready until the group's end.
        if let (Role::Create(position), 0, 0) = (self.role, status, GROUP_DEPTH.get())
            && let Some(identity) = memory::read_value(arguments[position]).and_then(identify)
        {
            write(Record::Created(identity));
        }
    }
}
