//! HIP API timing, by either of two routes.
//!
//! AMD's own builds hand a dispatch table to rocprofiler-register, and we wrap it. Other builds offer only
//! the tracer callback, whose data has a layout that depends on the version and that nothing reports.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::callback_slot::CallbackSlot;
use super::libraries::Loaded;
use super::{shielded, shielded_slow, thunks};
use crate::host::functions::{self, HIP, TABLE_IDS};
use crate::host::thread::{self, OpenCall};
use crate::{APIS, registry};

const API_DOMAIN: u32 = 3;
const DECLINE: c_int = 1;
const MAX_OPERATIONS: u32 = 1024;
/// The releases, as major and minor, on which [`CallData`] has been measured.
const KNOWN_LAYOUTS: [(i32, i32); 3] = [(6, 3), (6, 4), (7, 2)];

type Phase = Option<unsafe extern "C" fn(u32, *mut CallData)>;

/// On the stack of the HIP function, and not initialized.
#[repr(C)]
pub(super) struct CallData {
    correlation: u64,
    /// The phase, then a union of every function's arguments.
    arguments: [u64; 189],
    /// Two words for the tool's own use.
    pub call: OpenCall,
    /// HIP fills in the arguments only if this is set.
    pub on_enter: Phase,
    pub on_exit: Phase,
}

#[derive(Clone, Copy)]
struct Operation {
    stream_offset: Option<u8>,
}

struct Tracer {
    library: Loaded,
    slot: CallbackSlot,
    /// By operation id, once the version is known. Empty if we must not write to [`CallData`].
    operations: OnceLock<Vec<Option<Operation>>>,
}

static TRACER: OnceLock<Option<Tracer>> = OnceLock::new();
static TABLE_OFFERED: AtomicBool = AtomicBool::new(false);

fn turn_off(reason: &str) {
    registry::note_missing(format!("HIP API timing is off: {reason}. Kernels are still timed"));
}

/// # Safety
/// `table` is HIP's dispatch table: its size in bytes, then its functions.
pub unsafe fn wrap_table(table: *const usize, version: u32) {
    let (major, minor) = (version / 10_000, version / 100 % 100);
    // A second copy of HIP in the process cannot share the first one's stubs.
    if TABLE_OFFERED.swap(true, Relaxed) {
        return;
    }
    registry::lock().runtime = format!("HIP {major}.{minor}");
    if !APIS.hip {
        return;
    }
    // Slots are only appended, but a new major version may start afresh.
    if !matches!(major, 6 | 7) {
        return turn_off(&format!("the dispatch table of HIP {major}.{minor} is not known to this rocmtop"));
    }
    // SAFETY: the caller's duty. The table is static.
    let slots = unsafe {
        std::slice::from_raw_parts(table.add(1).cast::<AtomicUsize>(), (*table / 8).saturating_sub(1))
    };
    thunks::wrap(HIP, slots);
    if let Some(unknown @ 1..) = slots.len().checked_sub(HIP.names().count()) {
        registry::note(format!("{unknown} HIP functions are newer than this rocmtop, and are not timed"));
    }
}

pub fn claim_tracer_slot() {
    const SETTER: &CStr = c"hipRegisterTracerCallback";
    if !APIS.hip || TABLE_OFFERED.load(Relaxed) || TRACER.get().is_some() {
        return;
    }
    let Some(library) = Loaded::defining(SETTER) else { return };
    let slot = CallbackSlot::behind(&library, SETTER);
    match TRACER.get_or_init(|| Some(Tracer { library, slot: slot?, operations: OnceLock::new() })) {
        Some(tracer) => tracer.slot.claim(on_operation),
        None => turn_off(
            "this build of HIP does not show whether the program's own profiler uses its one callback",
        ),
    }
}

/// Notices when the program's own profiler has taken the slot, and returns once that has let it go.
pub fn check_tracer_slot() {
    let Some(Some(tracer)) = TRACER.get() else { return };
    let is_wanted = tracer.operations.get().is_none_or(|operations| !operations.is_empty());
    if is_wanted && !TABLE_OFFERED.load(Relaxed) && !tracer.slot.holds(on_operation) {
        registry::note_missing(
            "HIP API timing yielded to the program's own profiler: HIP has one callback slot, and calls made \
             while the profiler holds it are missing. Kernels are still timed",
        );
        tracer.slot.claim(on_operation);
    }
}

impl Tracer {
    /// Runs inside a HIP call, which has initialized HIP. Asking any earlier would deadlock, or initialize it.
    fn learn_operations(&self) -> Option<Vec<Option<Operation>>> {
        // SAFETY: these are the functions' types. `hipApiName` returns a static string for any id.
        unsafe {
            let version_of: unsafe extern "C" fn(*mut c_int) -> c_int =
                self.library.function(c"hipRuntimeGetVersion")?;
            let name_of: unsafe extern "C" fn(u32) -> *const c_char = self.library.function(c"hipApiName")?;
            let mut version = 0;
            version_of(&raw mut version);
            let (major, minor) = (version / 10_000_000, version / 100_000 % 100);
            registry::lock().runtime = format!("HIP {major}.{minor}");
            if !KNOWN_LAYOUTS.contains(&(major, minor)) {
                turn_off(&format!("the callback layout of HIP {major}.{minor} is not known to this rocmtop"));
                return None;
            }
            let operation = |id: u32| {
                let name = CStr::from_ptr(name_of(id).as_ref()?).to_str().ok()?;
                // The others are helpers that the compiler calls around each launch, or no function at all.
                name.starts_with("hip").then(|| {
                    functions::define(TABLE_IDS + id, HIP.domain, name);
                    Operation { stream_offset: functions::stream_argument(name).map(|at| at.tracer_offset) }
                })
            };
            Some((0..MAX_OPERATIONS).map(operation).collect())
        }
    }

    #[cold]
    fn first_operations(&self) -> Option<&Vec<Option<Operation>>> {
        thread_local!(static ASKING: Cell<bool> = const { Cell::new(false) });
        // Asking for the version is a HIP call itself.
        if ASKING.replace(true) {
            return None;
        }
        let learn = || (!TABLE_OFFERED.load(Relaxed)).then(|| self.learn_operations()).flatten();
        let operations = self.operations.get_or_init(|| shielded_slow(learn).flatten().unwrap_or_default());
        ASKING.set(false);
        if operations.is_empty() {
            self.slot.release(on_operation);
        }
        Some(operations)
    }
}

#[inline]
fn operation(id: u32) -> Option<Operation> {
    let tracer = TRACER.get()?.as_ref()?;
    *tracer.operations.get().or_else(|| tracer.first_operations())?.get(id as usize)?
}

unsafe extern "C" fn on_operation(domain: u32, id: u32, data: *mut c_void) -> c_int {
    let Some(operation) = (domain == API_DOMAIN).then(|| operation(id)).flatten() else { return DECLINE };
    let (data, call) = (data.cast::<CallData>(), thread::enter_call());
    // SAFETY: there are operations only for versions on which this is the data's layout.
    unsafe {
        (&raw mut (*data).correlation).write(call.correlation);
        (&raw mut (*data).call).write(call);
        (&raw mut (*data).on_enter).write(operation.stream_offset.map(|_| on_enter as _));
        (&raw mut (*data).on_exit).write(Some(on_exit));
    }
    0
}

unsafe extern "C" fn on_enter(id: u32, data: *mut CallData) {
    if let Some(offset) = operation(id).and_then(|operation| operation.stream_offset) {
        // SAFETY: HIP has just filled in this function's arguments.
        thread::set_stream(unsafe { data.byte_add(offset.into()).cast::<u64>().read() });
    }
}

unsafe extern "C" fn on_exit(id: u32, data: *mut CallData) {
    // SAFETY: `on_operation` wrote it.
    let call = unsafe { (&raw const (*data).call).read() };
    shielded(|| thread::leave_call(TABLE_IDS + id, call));
}
