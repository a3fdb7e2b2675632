//! A Rust program whose allocator is the shared heap.

use std::alloc::{GlobalAlloc, Layout};
use std::time::Duration;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use transom::{Launch, LockKind, Memory, Result, SharedHeap, TableKind};

#[global_allocator]
static HEAP: SharedHeap = SharedHeap;

fn two_ranks() -> Launch {
    Launch::new(2).deadline(Duration::from_secs(60))
}

#[test]
fn a_vector_from_before_init_gets_the_direct_table() -> Result<()> {
    two_ranks().run_main(|| {
        let vectors = [1, 1000, 100_000, 5_000_000].map(|len| vec![1u64; len]);
        let world = transom::init()?;
        for values in vectors {
            let last = values.len() - 1;
            let mut window = world.create(values)?;
            assert_eq!(window.table(), TableKind::Direct);
            window.fence(|epoch| epoch.put(1 - world.rank(), last, &[world.rank() as u64 + 5]))?;
            assert_eq!(window.local()[last].get(), 6 - world.rank() as u64);
            window.free()?;
        }
        Ok(())
    })
}

#[test]
fn an_attached_vector_is_reached_by_stores() -> Result<()> {
    two_ranks().run(|world| {
        let (mut window, memory) = (world.create_dynamic()?, Memory::from(vec![0u8; 100]));
        let starts = world.allgather(window.attach(memory.clone())?)?;
        let peer = 1 - world.rank();
        window.lock(LockKind::Shared, peer, |epoch| epoch.put(peer, starts[peer], &[9]))?;
        world.barrier()?;
        assert_eq!(memory[0].get(), 9);
        // Besides its own heap, this rank has mapped the peer's.
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let heaps = maps.lines().filter(|line| line.contains("transom-heap"));
        let inodes: std::collections::HashSet<_> =
            heaps.map(|line| line.split_whitespace().nth(4)).collect();
        assert_eq!(inodes.len(), 2);
        window.free()
    })
}

#[test]
fn the_memory_of_an_abandoned_window_is_never_reused() -> Result<()> {
    two_ranks().run(|world| {
        for len in [100, 10_000, 1_000_000] {
            let mut values = vec![0u8; len];
            let (base, hints) = (values.as_mut_ptr(), Default::default());
            // SAFETY: no rank accesses the window.
            let window = unsafe {
                transom::raw::Window::create(world.raw(), base.add(50), len - 50, 1, &hints)
            }?;
            world.barrier()?;
            window.abandon();
            drop(values);
            let later: Vec<_> = (0..50).map(|_| Vec::<u8>::with_capacity(len)).collect();
            assert!(later.iter().all(|other| other.as_ptr().addr().abs_diff(base.addr()) >= len));
        }
        Ok(())
    })
}

#[test]
fn a_forked_child_has_its_own_heap() {
    let mut text = String::from("parent");
    // SAFETY: the child only allocates, which the heap allows after a fork.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            text.replace_range(.., "child ");
            let is_right = text.repeat(1 << 20).matches("child").count() == 1 << 20;
            // SAFETY: it ends the child without running the harness's exit code.
            unsafe { libc::_exit(i32::from(!is_right)) }
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            assert_eq!(std::hint::black_box(&text), "parent");
        }
    }
}

#[test]
fn a_block_keeps_its_alignment_and_contents_through_every_size() {
    for align in [1, 64, 4096, 1 << 20] {
        let mut layout = Layout::from_size_align(1, align).unwrap();
        // SAFETY: each call gets the block's current layout, and each access is within its size.
        unsafe {
            let mut block = HEAP.alloc_zeroed(layout);
            *block += 7;
            for size in (0..15).chain((0..15).rev()).map(|power| 3usize.pow(power) + 1) {
                block = HEAP.realloc(block, layout, size);
                layout = Layout::from_size_align(size, align).unwrap();
                assert_eq!((block.addr() % align, *block), (0, 7));
                block.add(1).write_bytes(1, size - 1);
            }
            HEAP.dealloc(block, layout);
        }
    }
}
