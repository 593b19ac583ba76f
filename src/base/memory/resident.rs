//! Hands freed memory back to the system when the process nears its limit.
//!
//! mimalloc keeps it for a second, in which a busy statement frees several times a small limit. Handing it back at once
//! makes every statement fault its pages in again, so that is done only near the limit.

use std::ffi::c_long;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use libmimalloc_sys::{mi_collect, mi_option_get, mi_option_set, mi_option_t};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::cpu;
use crate::error::Result;

/// About how fast one core can touch new memory.
const GROWTH_BYTES_PER_SECOND: f64 = 2e9;
/// Huge pages save up to a tenth of the time, and their unused parts take a few hundred MB.
const SMALL_LIMIT_BYTES: u64 = 1 << 30;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long memory is handed back at once, since a process that has neared its limit is likely to do so again soon.
const EAGER_PURGE_TIME: Duration = Duration::from_secs(2);
/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: mi_option_t = 15;

/// Watches until `owner` is dropped.
pub fn watch_resident_size(limit_bytes: u64, owner: &Arc<impl Send + Sync + 'static>) -> Result<()> {
    if limit_bytes <= SMALL_LIMIT_BYTES {
        forgo_huge_pages();
    }
    let owner: Weak<_> = Arc::downgrade(owner);
    let watch = move || {
        let mut system = System::new();
        let Some(idle_bytes) = resident_bytes(&mut system) else { return };
        let mut eager_until = None;
        while let Some(size_bytes) = resident_bytes(&mut system).filter(|_| owner.strong_count() > 0) {
            let room_bytes = (limit_bytes - limit_bytes / 8).saturating_sub(size_bytes.saturating_sub(idle_bytes));
            if room_bytes == 0 {
                eager_until = Some(Instant::now() + EAGER_PURGE_TIME);
                purge_at_once(true);
            } else if eager_until.take_if(|until| *until < Instant::now()).is_some() {
                purge_at_once(false);
            }
            let seconds_left = room_bytes as f64 / (GROWTH_BYTES_PER_SECOND * cpu::cores() as f64);
            std::thread::sleep(Duration::from_secs_f64(seconds_left).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    };
    std::thread::Builder::new().name("memory".into()).spawn(watch)?;
    Ok(())
}

fn purge_at_once(is_wanted: bool) {
    // SAFETY: any thread may call these at any time. They read and store one number, and release only freed memory.
    unsafe {
        static USUAL_DELAY: LazyLock<c_long> = LazyLock::new(|| unsafe { mi_option_get(PURGE_DELAY) });
        // With no delay, mimalloc does not look at what it has put off.
        mi_option_set(PURGE_DELAY, *USUAL_DELAY);
        if is_wanted {
            mi_collect(true);
            mi_option_set(PURGE_DELAY, 0);
        }
    }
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
