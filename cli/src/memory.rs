//! The allocator. Where memory runs out, the process ends with a message before it would abort or be killed.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs,
    io::{self, Write},
    path::Path,
    process,
    sync::Once,
    thread,
    time::Duration,
};

use procfs::{Current, Meminfo, ProcessCGroup, process::Process};

use crate::COULD_NOT_TELL;

const REFUSAL: &str = "nccl-triage: these logs need more memory than this process may have\n  \
    Raise the limit (ulimit, srun --mem, the container's), or name fewer files, such as one job's or some hosts'.\n";
const PAUSE: Duration = Duration::from_millis(10);
/// The rest is for what is allocated during a pause.
const USABLE_PERCENT: u64 = 90;
/// A block of this size gets a mapping of its own.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
const MAPPED_FROM: i32 = 4 << 20;

/// The system's allocator, for limits that it runs into, such as those of `ulimit`.
struct Refusing;

#[global_allocator]
static ALLOCATOR: Refusing = Refusing;

// SAFETY: each call is passed on to `System` as it is, and `refuse` does not unwind.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Refusing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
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

/// By default glibc gives back the room of each dump and chunk, and the next one takes a page fault for every 4 KiB.
#[allow(unsafe_code)]
pub fn keep_what_is_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the calls take only numbers, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_FROM);
    }
}

/// Asks for huge pages for the first part of the heap. Page faults are a tenth of the time that one long log takes.
#[allow(unsafe_code)]
pub fn prefer_huge_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no other thread runs yet, the advice changes no contents, and the block is freed once.
    unsafe {
        const SIZE: usize = 30 << 20;
        /// A multiple of every system's page.
        const PAGE: usize = 64 << 10;
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        let block = libc::malloc(SIZE);
        // It is never freed, so that glibc cannot give back the room below it.
        std::hint::black_box(libc::malloc(1 << 20));
        if !block.is_null() {
            let start = block.map_addr(|at| at.next_multiple_of(PAGE));
            libc::madvise(start, SIZE - PAGE, libc::MADV_HUGEPAGE);
        }
        libc::free(block);
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_FROM);
    }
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
        let pages = limit / 100 * USABLE_PERCENT / procfs::page_size();
        loop {
            let used = own.statm().ok()?;
            if used.resident.saturating_sub(used.shared) > pages {
                refuse();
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
