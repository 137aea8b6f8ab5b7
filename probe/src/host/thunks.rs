//! Times every function of a dispatch table without needing its signature.
//!
//! Each slot gets a stub that puts its function's id in the last floating-point argument register, which no ROCm
//! function uses, and jumps to a wrapper. [`timed`] takes every argument register and a generous run of stack words, and
//! hands them all on. Words past a function's real arguments are copied and never looked at. [`timed_briefly`] carries
//! less, for the functions that are known to need no more.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use rocmtop_protocol::Id;

use super::arguments::{self, CallWords, INTEGER_REGISTERS, STACK_WORDS, Signature};
use super::memory::calls::{Effect, OUT_OF_MEMORY};
use super::slots::{self, Slot};
use super::stacks::calls::{self, CallKind};
use super::stacks::gate;
use super::tables::{self, Table};
use super::{faults, thread};
use crate::core::functions::{self, TABLE_IDS};
use crate::core::options::OPTIONS;
use crate::sys::{catch_panic, catch_panic_keeping_errno};

const STUB_BYTES: usize = 32;
const NO_STREAM: u8 = u8::MAX;
/// This many stack words are enough for `hipLaunchKernel`.
const BRIEF_STACK_WORDS: usize = 2;

/// Sees every call of every wrapped table, with its arguments. While there is an observer, no call is timed.
pub trait CallObserver: Sync {
    /// Must run `call` exactly once. That makes the program's call, and returns its first result register.
    fn around_call(&self, function: Id, arguments: &CallWords, call: &mut dyn FnMut() -> u64);

    /// Hears of a call that was under way before its table could be wrapped.
    fn call_was_missed(&self, function: Id);
}

static OBSERVER: OnceLock<&'static dyn CallObserver> = OnceLock::new();

/// This must be called before any table is wrapped.
pub fn set_observer(observer: &'static dyn CallObserver) {
    _ = OBSERVER.set(observer);
}

pub fn observer() -> Option<&'static dyn CallObserver> {
    OBSERVER.get().copied()
}

/// This is too large for registers, so it is passed in memory: exactly where the caller left its stack arguments.
#[derive(Clone, Copy)]
#[repr(C)]
struct Stack([u64; STACK_WORDS]);

/// Holds both integer result registers. No function in the tables returns a floating-point value.
#[derive(Default)]
#[repr(C)]
struct Returned(u64, u64);

#[rustfmt::skip]
type AnyFunction = unsafe extern "C-unwind" fn(
    u64, u64, u64, u64, u64, u64, f64, f64, f64, f64, f64, f64, f64, f64, Stack,
) -> Returned;

type BriefFunction = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> Returned;

/// What a stub needs to know about its function.
#[repr(C)]
struct Wrapped {
    /// The address of the wrapper to which the stub jumps.
    wrapper: AtomicUsize,
    /// The address of the function that the stub replaced, or 0 if it is not wrapped.
    original: AtomicUsize,
    /// Which argument word holds the stream, or [`NO_STREAM`].
    stream_word: AtomicU8,
}

static WRAPPED: [Wrapped; TABLE_IDS as usize] = [const {
    Wrapped {
        wrapper: AtomicUsize::new(0),
        original: AtomicUsize::new(0),
        stream_word: AtomicU8::new(NO_STREAM),
    }
}; TABLE_IDS as usize];

/// This is set for the functions whose calls have their stacks taken.
static KINDS: [OnceLock<CallKind>; TABLE_IDS as usize] = [const { OnceLock::new() }; TABLE_IDS as usize];

/// This is set for the functions that allocate or free.
static EFFECTS: [OnceLock<Effect>; TABLE_IDS as usize] = [const { OnceLock::new() }; TABLE_IDS as usize];
/// This is set for the functions whose failures are reported.
static NAMES: [OnceLock<&'static str>; TABLE_IDS as usize] = [const { OnceLock::new() }; TABLE_IDS as usize];

/// The stub of function `n` starts `n` times [`STUB_BYTES`] into this code.
#[unsafe(naked)]
unsafe extern "C" fn stubs() {
    std::arch::naked_asm!(
        ".set rocmtop_stub, 0",
        "2:",
        ".rept {count}",
        ".org 2b + rocmtop_stub * {bytes}, 0xcc",
        "endbr64",
        "mov r11d, offset rocmtop_stub",
        "movq xmm7, r11",
        "jmp qword ptr [rip + {wrapped} + rocmtop_stub * {wrapped_bytes}]",
        ".set rocmtop_stub, rocmtop_stub + 1",
        ".endr",
        count = const TABLE_IDS,
        bytes = const STUB_BYTES,
        wrapped = sym WRAPPED,
        wrapped_bytes = const size_of::<Wrapped>(),
    );
}

/// Wraps a function that has no floating-point argument, and at most [`BRIEF_STACK_WORDS`] on the stack.
#[rustfmt::skip]
#[allow(clippy::too_many_arguments, reason = "there is one for each argument register")]
unsafe extern "C-unwind" fn timed_briefly(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64,
    _: f64, _: f64, _: f64, _: f64, _: f64, _: f64, _: f64, stub: f64,
    g: u64, h: u64,
) -> Returned {
    let function = stub.to_bits() as Id;
    let wrapped = &WRAPPED[function as usize];
    // SAFETY: `wrap` stored the function that this stub replaced before it published the stub.
    let original = unsafe { std::mem::transmute::<usize, BriefFunction>(wrapped.original.load(Relaxed)) };
    let stream = wrapped.stream(|| [a, b, c, d, e, f], &[g, h]);
    take_stack(function, || [a, b, c, d, e, f], stream);
    // SAFETY: these are the caller's own arguments.
    checked(function, time_call(function, stream, move || unsafe { original(a, b, c, d, e, f, g, h) }))
}

#[rustfmt::skip]
#[allow(clippy::too_many_arguments, reason = "there is one for each argument register")]
unsafe extern "C-unwind" fn timed<const NEEDS_ARGUMENTS: bool>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64,
    x0: f64, x1: f64, x2: f64, x3: f64, x4: f64, x5: f64, x6: f64, stub: f64,
    stack: Stack,
) -> Returned {
    let function = stub.to_bits() as Id;
    let wrapped = &WRAPPED[function as usize];
    // SAFETY: `wrap` stored the function that this stub replaced before it published the stub.
    let original = unsafe { std::mem::transmute::<usize, AnyFunction>(wrapped.original.load(Relaxed)) };
    let stream = wrapped.stream(|| [a, b, c, d, e, f], &stack.0);
    take_stack(function, || [a, b, c, d, e, f], stream);
    // SAFETY: these are the caller's own arguments.
    let call = || unsafe { original(a, b, c, d, e, f, x0, x1, x2, x3, x4, x5, x6, stub, stack) };
    if !NEEDS_ARGUMENTS {
        return checked(function, time_call(function, stream, call));
    }
    let words = CallWords {
        integers: [a, b, c, d, e, f],
        stack: stack.0,
        floats: [x0, x1, x2, x3, x4, x5, x6].map(f64::to_bits),
    };
    let effect = EFFECTS[function as usize].get();
    catch_panic_keeping_errno(|| effect.inspect(|effect| effect.before_call([a, b])));
    let returned = call_with_arguments(function, stream, &words, call);
    catch_panic_keeping_errno(|| effect.inspect(|effect| effect.after_call([a, b], returned.0 as u32)));
    if let Some(&kind) = KINDS[function as usize].get().filter(|kind| kind.builds_graph()) {
        catch_panic(|| calls::after_graph_call(kind, [a, b], returned.0 as u32 == 0));
    }
    checked(function, returned)
}

#[inline(always)]
fn checked(function: Id, returned: Returned) -> Returned {
    #[cold]
    #[inline(never)]
    fn report(function: Id, status: u32) {
        let is_refusal = status == OUT_OF_MEMORY && EFFECTS[function as usize].get().is_some();
        if let Some(name) = NAMES[function as usize].get().filter(|_| !is_refusal) {
            catch_panic_keeping_errno(|| faults::call_failed(name, status));
        }
    }
    if returned.0 as u32 != 0 {
        report(function, returned.0 as u32);
    }
    returned
}

#[inline(always)]
fn take_stack(function: Id, registers: impl FnOnce() -> [u64; INTEGER_REGISTERS], stream: Option<u64>) {
    if gate::wants_calls()
        && let Some(&kind) = KINDS.get(function as usize).and_then(OnceLock::get)
        && (gate::is_open() || kind == CallKind::GraphLaunch)
    {
        let arguments = registers();
        catch_panic(|| thread::with(|thread| thread.take_stack(kind, arguments, stream)));
    }
}

#[inline(always)]
fn time_call(function: Id, stream: Option<u64>, original: impl FnOnce() -> Returned) -> Returned {
    // SAFETY: the thread-local has no destructor, and so lasts as long as this thread.
    let thread = unsafe { &*thread::with(std::ptr::from_ref) };
    let call = catch_panic(|| thread.enter_call(function, stream));
    let returned = original();
    if let Some(call) = call {
        catch_panic(|| thread.leave_call(function, call));
    }
    returned
}

impl Wrapped {
    #[inline(always)]
    fn stream(&self, registers: impl FnOnce() -> [u64; INTEGER_REGISTERS], stack: &[u64]) -> Option<u64> {
        match usize::from(self.stream_word.load(Relaxed)) {
            word @ ..INTEGER_REGISTERS => Some(registers()[word]),
            word => stack.get(word - INTEGER_REGISTERS).copied(),
        }
    }
}

fn call_with_arguments(
    function: Id,
    stream: Option<u64>,
    words: &CallWords,
    original: impl FnOnce() -> Returned,
) -> Returned {
    if let Some(observer) = observer() {
        let mut original = Some(original);
        let mut returned = Returned::default();
        observer.around_call(function, words, &mut || {
            if let Some(original) = original.take() {
                returned = original();
            }
            returned.0
        });
        return returned;
    }
    if arguments::signature(function).is_none() {
        return time_call(function, stream, original);
    }
    let call = catch_panic(|| thread::enter_call(function, stream));
    let returned = original();
    if let Some(call) = call {
        catch_panic(|| {
            let arguments =
                arguments::signature(function).into_iter().flat_map(|signature| signature.values(words));
            let recorded = std::iter::once(returned.0).chain(arguments);
            thread::with(|thread| thread.leave_call_with(function, call, recorded));
        });
    }
    returned
}

/// Times the functions in `entries` that the filters keep. Those that are newer than our list of names are left alone.
///
/// # Safety
/// `entries` is the runtime's dispatch table that `table` describes.
pub unsafe fn wrap(table: Table, entries: &'static [AtomicUsize]) {
    let mut slots = Vec::new();
    let is_observed = observer().is_some();
    for ((id, (name, signature)), slot) in (table.first_id..TABLE_IDS).zip(table.functions()).zip(entries) {
        let original = slot.load(SeqCst);
        let stub = stubs as *const () as usize + id as usize * STUB_BYTES;
        let is_wanted = is_observed || OPTIONS.filters.keeps(table.domain, name);
        if original == 0 || original == stub || !is_wanted {
            continue;
        }
        functions::define(id, table.domain, name);
        if OPTIONS.keeps_arguments || is_observed {
            arguments::keep_for(id, signature);
        }
        let wrapped = &WRAPPED[id as usize];
        wrapped.original.store(original, SeqCst);
        wrapped.stream_word.store(tables::stream_word(name).unwrap_or(NO_STREAM), SeqCst);
        let kind = CallKind::of(table.domain, name).inspect(|&kind| _ = KINDS[id as usize].set(kind));
        let effect = Effect::of(name).inspect(|&effect| _ = EFFECTS[id as usize].set(effect));
        if name.starts_with("hip") && signature.starts_with('i') && !faults::only_asks(name) {
            _ = NAMES[id as usize].set(name);
        }
        let wrapper = if is_observed
            || effect.is_some()
            || arguments::signature(id).is_some()
            || kind.is_some_and(CallKind::builds_graph)
        {
            timed::<true> as *const ()
        } else if is_brief(table, signature) {
            timed_briefly as *const ()
        } else {
            timed::<false> as *const ()
        };
        wrapped.wrapper.store(wrapper as usize, SeqCst);
        slots.push(Slot::new(slot, &wrapped.original, stub));
    }
    slots::add(table, slots);
}

/// Only HIP's signatures are trusted for this. They are its public interface, and so are the same in every release.
fn is_brief(table: Table, signature: &'static str) -> bool {
    table.domain == tables::HIP.domain
        && Signature::parse(signature).is_some_and(|signature| signature.fits_in_integers(BRIEF_STACK_WORDS))
}

/// Returns the address of the function that a stub has replaced.
pub fn original(table: Table, name: &str) -> Option<usize> {
    let id = table.first_id as usize + table.slot_of(name)?;
    Some(WRAPPED[id].original.load(SeqCst)).filter(|&address| address != 0)
}
