//! Sessions and signals.

use std::ffi::{c_int, c_void};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};

/// Starts the process in a session of its own, out of reach of whatever happens to our terminal.
pub fn detach_from_terminal(command: &mut Command) {
    // SAFETY: `setsid` is safe to call between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

const PASSED_ON: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
];

static RECIPIENT: AtomicI32 = AtomicI32::new(0);
/// A bit for each signal that came before there was a recipient.
static HELD: AtomicU64 = AtomicU64::new(0);

extern "C" fn pass_on(signal: c_int, origin: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid record, `kill` may be called in a handler, and `errno` is put back.
    unsafe {
        let errno = *libc::__errno_location();
        // The terminal signals our whole process group, so the program has had those already. A hangup is the
        // exception: it goes to the session's leader alone.
        let reached_program = (*origin).si_code == libc::SI_KERNEL
            && (signal != libc::SIGHUP || libc::getsid(0) != libc::getpid());
        match RECIPIENT.load(SeqCst) {
            0 => _ = HELD.fetch_or(1 << signal, SeqCst),
            pid if pid > 0 && !reached_program => _ = libc::kill(pid, signal),
            _ => {}
        }
        *libc::__errno_location() = errno;
    }
}

/// A signal that we inherited as ignored stays so, for the program too. A handler is not inherited.
fn handle(signal: c_int, handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)) {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that `SA_SIGINFO` asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        if action.sa_sigaction != libc::SIG_IGN {
            action.sa_sigaction = handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &raw const action, std::ptr::null_mut());
        }
    }
}

/// From now on, signals are kept for the program, but for those in `own`.
pub fn catch_signals(own: &[c_int]) {
    PASSED_ON.into_iter().filter(|signal| !own.contains(signal)).for_each(|signal| handle(signal, pass_on));
}

/// Makes `ulimit -f` fail a write, as a full disk does, where it would kill us.
pub fn survive_file_size_limit() {
    extern "C" fn carry_on(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    handle(libc::SIGXFSZ, carry_on);
}

pub fn pass_signals_to(pid: u32) {
    RECIPIENT.store(pid as i32, SeqCst);
    let held = HELD.swap(0, SeqCst);
    for signal in PASSED_ON.into_iter().filter(|signal| held & 1 << signal != 0) {
        // SAFETY: takes no pointers.
        unsafe { libc::kill(pid as i32, signal) };
    }
}

/// The program has ended, and its pid may be given to another.
pub fn stop_passing_signals() {
    RECIPIENT.store(-1, SeqCst);
}
