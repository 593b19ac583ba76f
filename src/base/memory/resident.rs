//! Hands freed memory back to the system when the process nears its limit.
//!
//! mimalloc keeps it for a second, in which a busy statement frees several times a small limit. Handing it back at once
//! would make every statement fault its pages in again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::cpu;
use crate::error::Result;

/// About how fast one core can touch new memory.
const GROWTH_BYTES_PER_SECOND: f64 = 2e9;
/// Huge pages save up to a tenth of the time, and their unused parts take a few hundred MB.
const SMALL_LIMIT_BYTES: u64 = 1 << 30;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Watches until `owner` is dropped.
pub fn watch_resident_size(limit_bytes: u64, owner: &Arc<impl Send + Sync + 'static>) -> Result<()> {
    if limit_bytes <= SMALL_LIMIT_BYTES {
        forgo_huge_pages();
    }
    let owner: Weak<_> = Arc::downgrade(owner);
    let watch = move || {
        let mut system = System::new();
        let Some(idle_bytes) = resident_bytes(&mut system) else { return };
        while let Some(size_bytes) = resident_bytes(&mut system).filter(|_| owner.strong_count() > 0) {
            let room_bytes = limit_bytes.saturating_sub(size_bytes.saturating_sub(idle_bytes));
            if room_bytes == 0 {
                // SAFETY: any thread may call it at any time. It releases only memory that has been freed.
                unsafe { libmimalloc_sys::mi_collect(true) };
            }
            let seconds_left = room_bytes as f64 / (GROWTH_BYTES_PER_SECOND * cpu::cores() as f64);
            std::thread::sleep(Duration::from_secs_f64(seconds_left).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    };
    std::thread::Builder::new().name("memory".into()).spawn(watch)?;
    Ok(())
}

fn forgo_huge_pages() {
    // SAFETY: it takes no pointer, and only changes the size of the pages that back new memory.
    #[cfg(target_os = "linux")]
    unsafe {
        const UNUSED: libc::c_ulong = 0;
        libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(true), UNUSED, UNUSED, UNUSED);
    }
}

fn resident_bytes(system: &mut System) -> Option<u64> {
    let this = Pid::from_u32(std::process::id());
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[this]), false, memory);
    Some(system.process(this)?.memory())
}
