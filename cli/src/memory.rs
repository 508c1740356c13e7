//! The allocator. Where memory runs out, the process ends with a message before it would abort or be killed.

use std::{
    alloc::{GlobalAlloc, Layout},
    fs,
    io::{self, Write},
    path::Path,
    process,
    sync::Once,
    thread,
    time::Duration,
};

use mimalloc::MiMalloc;
use procfs::{Current, Meminfo, ProcessCGroup, process::Process};

use crate::COULD_NOT_TELL;

const REFUSAL: &str = "nccl-triage: these logs need more memory than this process may have\n  \
    Raise the limit (ulimit, srun --mem, the container's), or name fewer files, such as one job's or some hosts'.\n";
const PAUSE: Duration = Duration::from_millis(10);
/// The rest is for what is allocated during a pause.
const USABLE_PERCENT: u64 = 90;
/// What was freed is given back each time that the process has grown by so many bytes.
const GROWTH: u64 = 16 << 20;

/// mimalloc, for limits that it runs into, such as those of `ulimit`. With glibc's own, page faults and blocks that
/// another thread frees take a tenth of the time.
struct Refusing;

#[global_allocator]
static ALLOCATOR: Refusing = Refusing;

// SAFETY: each call is passed on to `MiMalloc` as it is, and `refuse` does not unwind.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Refusing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { MiMalloc.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() { refuse() } else { block }
}

/// It must not allocate.
#[cold]
fn refuse() -> ! {
    static SAID: Once = Once::new();
    SAID.call_once(|| _ = io::stderr().write_all(REFUSAL.as_bytes()));
    process::exit(COULD_NOT_TELL.into())
}

/// Watches the limits that no allocation fails on: the machine's memory, and that of the process's cgroups.
pub fn watch() {
    let watch = || -> Option<()> {
        thread::sleep(PAUSE);
        let own = Process::myself().ok()?;
        let groups = own.cgroups().map(|groups| groups.0).unwrap_or_default();
        let machine = Meminfo::current().ok()?;
        let limit = cgroup_limit(Path::new("/sys/fs/cgroup"), &groups)
            .unwrap_or(u64::MAX)
            .min(machine.mem_total + machine.swap_total);
        let mut given_back_at = 4 * GROWTH;
        loop {
            let pages = own.statm().ok()?;
            let used = pages.resident.saturating_sub(pages.shared) * procfs::page_size();
            if used > limit / 100 * USABLE_PERCENT {
                refuse();
            } else if used > given_back_at + GROWTH {
                // By itself it waits a second, and meanwhile takes new room for blocks of other sizes.
                mimalloc::collect(true);
                given_back_at = used;
            }
            thread::sleep(PAUSE);
        }
    };
    // Without it the work is done all the same.
    _ = thread::Builder::new().spawn(watch);
}

/// The lowest limit of these groups and those above them. In a container only the top may be there to read.
fn cgroup_limit(mount: &Path, groups: &[ProcessCGroup]) -> Option<u64> {
    let limit = |group: &ProcessCGroup| {
        let (top, name) = match &group.controllers[..] {
            [] => (mount.to_owned(), "memory.max"),
            [only] if only == "memory" => (mount.join(only), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |folder: &Path| fs::read_to_string(top.join(folder).join(name)).ok();
        let folders = Path::new(group.pathname.trim_start_matches('/')).ancestors();
        folders
            .filter_map(|folder| read(folder)?.trim().parse::<u64>().ok())
            .min()
    };
    groups.iter().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_cgroup_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/memory.max", "4096\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "8192\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limit = |controllers: &[&str], pathname: &str| {
            let group = ProcessCGroup {
                hierarchy: 0,
                controllers: controllers.iter().map(|it| it.to_string()).collect(),
                pathname: pathname.into(),
            };
            cgroup_limit(mount.path(), &[group])
        };
        assert_eq!(limit(&[], "/job/step"), Some(4096));
        assert_eq!(limit(&["memory"], "/docker/1f"), Some(8192));
        assert_eq!(limit(&["cpu"], "/job"), None);
    }
}
