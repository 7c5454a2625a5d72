//! Sets how the C library's allocator treats this process. An embedding program makes that choice for itself.

/// Has large blocks go back to the system as soon as they are freed.
///
/// By default glibc raises the size from which it does so to that of the largest block freed so far. Each thread that
/// has read a large batch would then keep that much memory for good.
pub(crate) fn give_large_blocks_back() {
    // SAFETY: it takes no pointer, and only changes a setting of the allocator.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}
