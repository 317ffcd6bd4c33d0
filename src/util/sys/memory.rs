//! Prefetching, and large buffers that are mapped directly so that freeing one reduces the resident set size.

use memmap2::MmapMut;

use super::platform;
pub use super::platform::tune_allocator;

pub const HUGE_PAGE_SIZE: usize = 2 << 20;

/// Maps `size` bytes of zeroed memory.
pub fn allocate_pages(size: usize) -> Result<MmapMut, AllocationError> {
    let memory = MmapMut::map_anon(size.max(1)).map_err(|_| AllocationError { size })?;
    if size >= HUGE_PAGE_SIZE / 2 {
        platform::prefault_pages(&memory, HUGE_PAGE_SIZE);
    }
    Ok(memory)
}

/// The system refused an allocation of `size` bytes.
#[derive(Debug)]
pub struct AllocationError {
    pub size: usize,
}

/// Prefetches the cache line that contains `bytes[offset]`. `offset` may be out of bounds.
#[inline(always)]
pub fn prefetch_offset(bytes: &[u8], offset: usize) {
    prefetch_address(bytes.as_ptr().wrapping_add(offset));
}

#[inline(always)]
pub fn prefetch_value<T>(value: &T) {
    prefetch_address(std::ptr::from_ref(value).cast());
}

#[inline(always)]
fn prefetch_address(address: *const u8) {
    cfg_select! {
        target_arch = "x86_64" => {
            // SAFETY: a prefetch never faults, whatever the address.
            unsafe { std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast()) };
        }
        target_arch = "aarch64" => {
            // SAFETY: a prefetch never faults, whatever the address.
            unsafe {
                std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
            }
        }
        _ => {
            let _ = address;
        }
    }
}
