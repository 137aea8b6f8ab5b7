//! Notices the program's own profiler before its first call reaches CUPTI.
//!
//! CUPTI serves one client, and gives a newcomer the buffers of the one before. Profilers link to it or look it up
//! with `dlsym`, so the only place that sees them all is the function itself. Each that a profiler could start with
//! gets a jump over its first bytes. The first to be taken puts all the bytes back, for good.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use super::api::Cupti;
use super::functions;
use crate::ffi::shielded_slow;
use crate::lock;

pub const WATCHED: [&str; 8] = [
    "Subscribe",
    "Subscribe_v2",
    "ActivityRegisterCallbacks",
    "ActivityRegisterCallbacks_v2",
    "ActivityRegisterTimestampCallback",
    "ActivityEnable",
    "ActivitySetAttribute",
    "SetThreadIdType",
];

type Handler = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

const HANDLERS: [Handler; WATCHED.len()] = [
    on_entered::<0>,
    on_entered::<1>,
    on_entered::<2>,
    on_entered::<3>,
    on_entered::<4>,
    on_entered::<5>,
    on_entered::<6>,
    on_entered::<7>,
];

static ADDRESSES: [AtomicUsize; WATCHED.len()] = [const { AtomicUsize::new(0) }; WATCHED.len()];
/// Each function that has a jump, and the bytes that were there.
static DISPLACED: Mutex<Vec<(usize, [u64; 2])>> = Mutex::new(Vec::new());

unsafe extern "C" fn on_entered<const PLACE: usize>(a: usize, b: usize, c: usize, d: usize) -> u32 {
    const UNKNOWN_ERROR: u32 = 999;
    shielded_slow(crate::cupti::step_aside);
    if shielded_slow(disarm) != Some(true) {
        return UNKNOWN_ERROR;
    }
    // SAFETY: the program's own call, to the function as it was.
    unsafe { functions::call(ADDRESSES[PLACE].load(SeqCst), &[a, b, c, d]) }
}

/// Replaces a function's first 16 bytes, and returns them. Other threads may be running code on the same page.
///
/// # Safety
/// `address` is a function's, and `after` leaves it one of the same type.
unsafe fn rewrite(address: usize, after: [u64; 2]) -> Option<[u64; 2]> {
    const JUMP_TO_ITSELF: u64 = 0xfeeb;
    // An aligned function has the 16 bytes to itself, and they lie on one page.
    address.is_multiple_of(16).then_some(())?;
    let (page, usual) = ((address & !4095) as *mut libc::c_void, libc::PROT_READ | libc::PROT_EXEC);
    // SAFETY: the caller's duty. The page is writable meanwhile, and a thread that comes by waits at the first byte.
    unsafe {
        (libc::mprotect(page, 4096, usual | libc::PROT_WRITE) == 0).then_some(())?;
        let [head, tail] = &*(address as *const [AtomicU64; 2]);
        let before = [head.load(SeqCst), tail.load(SeqCst)];
        head.store(before[0] & !0xffff | JUMP_TO_ITSELF, SeqCst);
        tail.store(after[1], SeqCst);
        head.store(after[0], SeqCst);
        libc::mprotect(page, 4096, usual);
        Some(before)
    }
}

/// False if the system forbids it. None of these functions may be called by us until [`disarm`].
pub fn arm(cupti: &Cupti) -> bool {
    let (mut displaced, mut is_whole) = (lock(&DISPLACED), true);
    for ((name, handler), known) in WATCHED.into_iter().zip(HANDLERS).zip(&ADDRESSES) {
        let Some(address) = cupti.functions.address_of(name) else { continue };
        known.store(address, SeqCst);
        // `jmp [rip + 2]`, two spare bytes, and the target.
        let jump = [u64::from_le_bytes([0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc]), handler as usize as u64];
        // SAFETY: the handler passes the call on, and none of these functions has more than four arguments.
        let before = unsafe { rewrite(address, jump) };
        is_whole &= before.is_some();
        displaced.extend(before.map(|before| (address, before)));
    }
    is_whole
}

/// False if a jump is still there.
pub fn disarm() -> bool {
    let mut displaced = lock(&DISPLACED);
    // SAFETY: the function's own bytes.
    displaced.retain(|&(address, before)| unsafe { rewrite(address, before) }.is_none());
    displaced.is_empty()
}
