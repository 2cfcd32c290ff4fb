//! The exported C routines on a host-backed device, beside what a C programmer would write instead.
//!
//! `cargo bench --bench host [FILTER]`. After criterion's own lines it prints each pair of medians with its goal.

use criterion::{Criterion, SamplingMode};
use ompmem as _;
use std::collections::HashMap;
use std::ffi::c_int;
use std::hint::black_box;
use std::ptr::copy_nonoverlapping;
use std::time::{Duration, Instant};

unsafe extern "C" {
    safe fn omp_target_alloc(size: usize, device: c_int) -> *mut u8;
    fn omp_target_free(pointer: *mut u8, device: c_int);
    fn omp_target_memset(pointer: *mut u8, value: c_int, count: usize, device: c_int) -> *mut u8;
    fn ompx_target_fill(dst: *mut u8, pattern: *const u8, pattern_size: usize, size: usize, device: c_int) -> c_int;
    fn omp_target_memcpy_rect(
        dst: *mut u8,
        src: *const u8,
        element_size: usize,
        num_dims: c_int,
        volume: *const usize,
        dst_offsets: *const usize,
        src_offsets: *const usize,
        dst_dimensions: *const usize,
        src_dimensions: *const usize,
        dst_device: c_int,
        src_device: c_int,
    ) -> c_int;
}

const DEVICE: c_int = 0;
const LARGE: usize = 256 << 20;
const SAMPLES: usize = 15;

/// An allocation on the device. Its memory is the host's, so the other side can use the same bytes.
struct Block {
    address: usize,
    size: usize,
}

impl Block {
    fn new(size: usize) -> Self {
        let address = omp_target_alloc(size, DEVICE) as usize;
        assert_ne!(address, 0);
        Self { address, size }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block's own bytes, borrowed as it is. None is read before it is written.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.size) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is ours, and no longer borrowed.
        unsafe { omp_target_free(self.address as *mut u8, DEVICE) };
    }
}

fn memset(bytes: &mut [u8]) {
    // SAFETY: the bytes are borrowed exclusively.
    assert!(!unsafe { omp_target_memset(bytes.as_mut_ptr(), 0x5a, bytes.len(), DEVICE) }.is_null());
}

fn libc_memset(bytes: &mut [u8]) {
    // SAFETY: the bytes are borrowed exclusively.
    unsafe { libc::memset(bytes.as_mut_ptr().cast(), 0x5a, bytes.len()) };
}

fn fill(bytes: &mut [u8], pattern: &[u8]) {
    // SAFETY: both are borrowed, the bytes exclusively.
    let status = unsafe { ompx_target_fill(bytes.as_mut_ptr(), pattern.as_ptr(), pattern.len(), bytes.len(), DEVICE) };
    assert_eq!(status, 0);
}

/// Builds a block of 4 KiB or less by doubling, and copies it out.
#[inline(never)]
fn staged_fill(bytes: &mut [u8], pattern: &[u8]) {
    #[repr(align(64))]
    struct Staging(std::mem::MaybeUninit<[u8; 4096]>);
    let mut staging = Staging(std::mem::MaybeUninit::uninit());
    let (start, length) = (staging.0.as_mut_ptr().cast::<u8>(), (4096 - 4096 % pattern.len()).min(bytes.len()));
    let block = if pattern.len() >= length {
        pattern
    } else {
        // SAFETY: `length` fits the staging block, and each step reads only what earlier ones wrote.
        unsafe {
            copy_nonoverlapping(pattern.as_ptr(), start, pattern.len());
            let mut done = pattern.len();
            while done < length {
                copy_nonoverlapping(start, start.add(done), done.min(length - done));
                done *= 2;
            }
            std::slice::from_raw_parts(start, length)
        }
    };
    bytes.chunks_mut(block.len()).for_each(|chunk| chunk.copy_from_slice(&block[..chunk.len()]));
}

/// The first time may be at most `factor` times the second, plus `nanoseconds`.
struct Goal {
    factor: f64,
    nanoseconds: f64,
}

const fn times(factor: f64) -> Option<Goal> {
    Some(Goal { factor, nanoseconds: 0.0 })
}

struct Suite {
    criterion: Criterion,
    /// In nanoseconds, of the benchmarks that the filter let run.
    medians: HashMap<String, f64>,
    summary: Vec<String>,
}

impl Suite {
    /// `run` does the work as many times as it is told.
    fn time_loop(&mut self, name: &str, mut run: impl FnMut(u64)) {
        let mut samples = Vec::new();
        self.criterion.benchmark_group("host").sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let start = Instant::now();
                run(count);
                let time = start.elapsed();
                samples.push(time.as_secs_f64() * 1e9 / count as f64);
                time
            })
        });
        // Those before the last few were the warm-up.
        if let Some(samples) = samples.last_chunk_mut::<SAMPLES>() {
            samples.sort_by(f64::total_cmp);
            self.medians.insert(name.into(), samples[SAMPLES / 2]);
        }
    }

    fn time(&mut self, name: &str, mut work: impl FnMut()) {
        self.time_loop(name, |count| (0..count).for_each(|_| work()));
    }

    fn compare(&mut self, first: &str, second: &str, goal: Option<Goal>) {
        let (Some(a), Some(b)) = (self.medians.get(first), self.medians.get(second)) else { return };
        let verdict = goal.map_or(String::new(), |Goal { factor, nanoseconds }| {
            let word = if *a <= factor * b + nanoseconds { "ok" } else { "MISS" };
            format!("at most {factor:.2} x + {nanoseconds} ns: {word}")
        });
        self.summary.push(format!("{first:<30} {a:>12.1} ns  {second:<30} {b:>12.1} ns {:>6.2} x  {verdict}", a / b));
    }
}

fn memsets(suite: &mut Suite, block: &mut Block) {
    let small = Some(Goal { factor: 1.0, nanoseconds: 40.0 });
    for (label, size, goal) in
        [("64B", 64, small), ("4KiB", 4 << 10, times(2.0)), ("1MiB", 1 << 20, None), ("256MiB", LARGE, times(0.8))]
    {
        let [ours, libc] = ["ompmem", "libc"].map(|side| format!("memset/{label}/{side}"));
        let bytes = &mut block.bytes()[..size];
        suite.time(&ours, || memset(black_box(&mut *bytes)));
        suite.time(&libc, || libc_memset(black_box(&mut *bytes)));
        suite.compare(&ours, &libc, goal);
    }
}

fn patterns(suite: &mut Suite, block: &mut Block) {
    for period in [2, 3, 4, 8, 24, 100, 4099] {
        let pattern = Vec::from_iter((0..period).map(|index| (index % 251) as u8));
        for (label, size) in [("4KiB", 4 << 10), ("64KiB", 64 << 10), ("1MiB", 1 << 20), ("256MiB", LARGE)] {
            let [ours, staging] = ["ompmem", "staging"].map(|side| format!("fill/{period}B/{label}/{side}"));
            let bytes = &mut block.bytes()[..(size - size % period).max(period)];
            suite.time(&ours, || fill(black_box(&mut *bytes), black_box(&pattern)));
            if size == LARGE {
                suite.compare(&ours, "memset/256MiB/libc", times(0.85));
                continue;
            }
            suite.time(&staging, || staged_fill(black_box(&mut *bytes), black_box(&pattern)));
            suite.compare(&ours, &staging, times(1.0).filter(|_| period <= 24));
            for method in [fill, staged_fill] {
                bytes.fill(0xff);
                method(bytes, &pattern);
                assert!(bytes.chunks(period).all(|chunk| chunk == pattern));
            }
        }
    }
}

/// Packs the face of 256³ doubles whose elements lie furthest apart.
fn face(suite: &mut Suite, block: &mut Block) {
    const SIDE: usize = 256;
    let mut packed = Block::new(SIDE * SIDE * 8);
    let cube: &mut [f64] = bytemuck::cast_slice_mut(&mut block.bytes()[..SIDE * SIDE * SIDE * 8]);
    let face: &mut [f64] = bytemuck::cast_slice_mut(packed.bytes());
    cube.iter_mut().zip(0..).for_each(|(value, index)| *value = f64::from(index));
    let (shape, origin, whole) = ([SIDE, SIDE, 1], [0; 3], [SIDE; 3]);
    let [shape, origin, whole] = [&shape, &origin, &whole].map(|list| list.as_ptr());
    let ours = |face: &mut [f64]| {
        let (to, from) = (face.as_mut_ptr().cast(), cube.as_ptr().cast());
        // SAFETY: the lists have three items, and describe the two borrowed arrays.
        let status =
            unsafe { omp_target_memcpy_rect(to, from, 8, 3, shape, origin, origin, shape, whole, DEVICE, DEVICE) };
        assert_eq!(status, 0);
    };
    ours(face);
    assert!(face.iter().eq(cube.iter().step_by(SIDE)));
    suite.time("face/ompmem", || ours(face));
    suite.time("face/loop", || {
        let (to, from) = black_box((face.as_mut_ptr(), cube.as_ptr()));
        // SAFETY: the indices stay in both arrays. C would not check them either.
        (0..SIDE * SIDE).for_each(|index| unsafe { *to.add(index) = *from.add(index * SIDE) });
    });
    suite.compare("face/ompmem", "face/loop", times(1.3));
}

/// A small memset of one block, and of a thousand that are spread over all that are live.
fn live_allocations(suite: &mut Suite) {
    let mut blocks = Vec::new();
    for (label, count) in [("thousand", 1000), ("million", 1_000_000)] {
        blocks.resize_with(count, || Block::new(64));
        let one = blocks[count / 2].bytes();
        suite.time(&format!("live/one/{label}"), || memset(black_box(&mut *one)));
        let mut spread = Vec::from_iter(blocks.iter_mut().step_by(count / 1000).map(Block::bytes));
        fastrand::Rng::with_seed(1).shuffle(&mut spread);
        suite.time_loop(&format!("live/spread/{label}"), |calls| {
            (0..calls as usize).for_each(|call| memset(spread[call % 1000]))
        });
    }
    suite.compare("live/one/million", "live/one/thousand", times(3.0));
    suite.compare("live/spread/million", "live/spread/thousand", times(3.0));
}

/// The wall time of small memsets over their number, each thread having its own buffer.
fn threads(suite: &mut Suite) {
    for count in [1, 2] {
        let mut blocks = Vec::from_iter((0..count).map(|_| Block::new(4096)));
        suite.time_loop(&format!("threads/{count}"), |calls| {
            std::thread::scope(|scope| {
                for bytes in blocks.iter_mut().map(|block| &mut block.bytes()[..64]) {
                    scope.spawn(move || (0..calls.div_ceil(count)).for_each(|_| memset(black_box(&mut *bytes))));
                }
            });
        });
    }
    suite.compare("threads/2", "threads/1", times(1.0 / 1.7));
}

fn allocations(suite: &mut Suite) {
    for (label, size) in [("4KiB", 4 << 10), ("256MiB", LARGE)] {
        let [ours, malloc] = ["ompmem", "malloc"].map(|side| format!("alloc/{label}/{side}"));
        suite.time(&ours, || drop(Block::new(black_box(size))));
        suite.time(&malloc, || drop(black_box(Vec::<u8>::with_capacity(black_box(size)))));
        suite.compare(&ours, &malloc, Some(Goal { factor: 0.0, nanoseconds: 1000.0 }));
    }
}

fn main() {
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("OMPMEM_PLUGINS", "host") };
    let criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(150))
        .measurement_time(Duration::from_millis(600))
        .sample_size(SAMPLES)
        .nresamples(2000)
        .configure_from_args();
    let mut suite = Suite { criterion, medians: HashMap::new(), summary: Vec::new() };
    let mut block = Block::new(LARGE);
    libc_memset(block.bytes());
    memsets(&mut suite, &mut block);
    patterns(&mut suite, &mut block);
    face(&mut suite, &mut block);
    threads(&mut suite);
    allocations(&mut suite);
    live_allocations(&mut suite);
    suite.summary.iter().for_each(|line| println!("{line}"));
}
