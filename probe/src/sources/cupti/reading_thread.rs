//! The thread that flushes CUPTI's records and reads them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rocmtop_protocol::now_ns;

use super::bindings::driver::CudaDriver;
use super::reader::ReadRecords;
use super::{counters, devices, outbox, setup, tracing};
use crate::core::helper_thread::HelperThread;
use crate::core::{process, registry, standby};
use crate::sys::os;

const FLUSH_INTERVAL: Duration = Duration::from_millis(25);
const EXIT_TIMEOUT_MS: u32 = 3000;

static THREAD: HelperThread = HelperThread::new();
/// These count the switches into and out of standby: those that were asked for, and those that the thread has made.
static SWITCHES_ASKED: AtomicU64 = AtomicU64::new(0);
static SWITCHES_MADE: AtomicU64 = AtomicU64::new(0);
static MUST_READ_ALL: AtomicBool = AtomicBool::new(false);

pub fn start(driver: Option<CudaDriver>) {
    let started = THREAD.start("rocmtop-cupti", move || {
        outbox::exclude_this_thread();
        // The driver is still starting.
        std::thread::park_timeout(FLUSH_INTERVAL);
        THREAD.repeat(FLUSH_INTERVAL, |is_last| read(driver.as_ref(), is_last));
    });
    if let Err(error) = started {
        registry::note_missing(format!("figures from CUPTI are missing, for lack of a thread: {error}"));
    }
}

fn read(driver: Option<&CudaDriver>, is_last: bool) {
    if let Some(driver) = driver {
        devices::discover(driver);
    }
    if is_last {
        counters::stop();
    }
    let switches = SWITCHES_ASKED.load(SeqCst);
    let is_standing_by = standby::is_active();
    if !is_standing_by && !is_last {
        setup::start_tracing_once();
    }
    match tracing::lock_current().as_mut() {
        Some(tracing) if is_last || MUST_READ_ALL.swap(false, SeqCst) => tracing.send_all(),
        Some(tracing) if is_standing_by => tracing.stand_by(),
        Some(tracing) => {
            tracing.resume();
            tracing.send_finished();
        }
        // No record will come, so the watermark must not wait for one.
        None => outbox::send(ReadRecords { watermark: now_ns(), ..ReadRecords::default() }, Vec::new(), true),
    }
    SWITCHES_MADE.store(switches, SeqCst);
}

/// Has the thread follow a switch into or out of standby.
pub fn switch() {
    SWITCHES_ASKED.fetch_add(1, SeqCst);
    THREAD.wake();
}

/// Has the thread read every record at once, those of unfinished work too, and waits for that for a limited time.
pub fn read_all_now(timeout_ms: u32) {
    if process::has_probe_thread() {
        MUST_READ_ALL.store(true, SeqCst);
        switch();
        os::wait_until(timeout_ms, || !is_switching());
    }
}

pub fn is_switching() -> bool {
    THREAD.is_running() && SWITCHES_MADE.load(SeqCst) != SWITCHES_ASKED.load(SeqCst)
}

pub fn has_ended() -> bool {
    THREAD.has_ended()
}

pub fn request_end() {
    THREAD.request_end();
}

/// Has the thread take the last records, and waits for a limited time. This neither locks nor allocates.
pub fn finish() {
    THREAD.finish(EXIT_TIMEOUT_MS);
}
