//! This thread's cache.
//!
//! Rust finds a shared library's thread-local variables by a call that may itself allocate. A library
//! that is loaded at start-up can use a fixed offset from the thread pointer, which stable Rust offers
//! only in assembly.

use transom_channel::shared_heap::Thread;

#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 64",
    ".globl transom_heap_thread",
    ".hidden transom_heap_thread",
    "transom_heap_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn with<T>(body: impl FnOnce(&Thread) -> T) -> T {
    let thread: *const Thread;
    // SAFETY: this is the ABI's initial-exec sequence, and a `Thread` is valid when zeroed.
    body(unsafe {
        std::arch::asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + transom_heap_thread@GOTTPOFF]",
            out(reg) thread,
            options(nostack, pure, readonly),
        );
        &*thread
    })
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub fn with<T>(body: impl FnOnce(&Thread) -> T) -> T {
    thread_local!(static THREAD: Thread = const { Thread::new() });
    THREAD.with(body)
}
