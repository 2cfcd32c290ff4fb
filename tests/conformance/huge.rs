//! Operations that reach past 2³² bytes, in one allocation that is checked piece by piece.

use crate::block::{HOST, assert_same, paint};
use crate::shape::Shape;
use crate::target::{Outcome, Target, needs};
use std::ops::Range;
use support::ffi::*;

const ARRAY: [usize; 2] = [65_600, 65_537];
const BYTES: usize = ARRAY[0] * ARRAY[1];
const PIECE: usize = 8 << 20;

/// The model is the list of what was written: each range with its pattern, oldest first.
struct Huge {
    pointer: *mut u8,
    device: i32,
    strokes: Vec<(Range<usize>, Vec<u8>)>,
}

impl Huge {
    fn verify(&self, what: &str) {
        let (mut found, mut expected) = (vec![0; PIECE], vec![0; PIECE]);
        for start in (0..BYTES).step_by(PIECE) {
            let len = PIECE.min(BYTES - start);
            for (range, pattern) in &self.strokes {
                let part = range.start.max(start)..range.end.min(start + len);
                if !part.is_empty() {
                    paint(&mut expected[part.start - start..part.end - start], pattern, part.start - range.start);
                }
            }
            // SAFETY: the piece fits both sides.
            succeeds(unsafe { omp_target_memcpy(found.as_mut_ptr(), self.pointer, len, 0, start, HOST, self.device) });
            assert_same(&found[..len], &expected[..len], format_args!("{what}, in the piece at {start}"));
        }
    }
}

impl Drop for Huge {
    fn drop(&mut self) {
        // SAFETY: it owns the allocation.
        unsafe { omp_target_free(self.pointer, self.device) };
    }
}

/// The host hands out more than it has, so it must be asked first.
fn free_host_memory() -> usize {
    let number_after = |file, label| {
        std::fs::read_to_string(file).ok()?.split_once(label)?.1.split_whitespace().next()?.parse::<usize>().ok()
    };
    let available = number_after("/proc/meminfo", "MemAvailable:").map_or(0, |kibibytes| kibibytes << 10);
    available.min(number_after("/sys/fs/cgroup/memory.max", "").unwrap_or(usize::MAX))
}

pub fn past_4_gib(target: &mut Target) -> Outcome {
    needs(BYTES)?;
    if crate::is_child() {
        return Err("it runs only once, outside the setups".into());
    }
    let info = target.device.info();
    let room = if info.kind == ompmem::DeviceKind::Cpu { free_host_memory() } else { info.memory as usize };
    if room < BYTES + (1 << 30) {
        return Err(format!("the device has only {room} bytes"));
    }
    let (pointer, device) = (omp_target_alloc(BYTES, target.number), target.number);
    if pointer.is_null() {
        assert!(last_error().contains("no room"), "{}", last_error());
        return Err(last_error());
    }
    let mut huge = Huge { pointer, device, strokes: Vec::new() };
    // SAFETY: every range and sub-volume lies in the allocation, or in the vector passed with it.
    unsafe {
        for (range, value) in [(0..BYTES, 0x11), (3..BYTES - 5, 0xA7)] {
            assert!(
                !omp_target_memset(pointer.add(range.start), value, range.len(), device).is_null(),
                "{}",
                last_error()
            );
            huge.strokes.push((range, vec![value as u8]));
        }
        huge.verify("memset");

        let (pattern, len) = (target.pattern(7), (BYTES - 30) / 7 * 7);
        succeeds(ompx_target_fill(pointer.add(9), pattern.as_ptr(), 7, len, device));
        huge.strokes.push((9..9 + len, pattern));
        huge.verify("a 7-byte pattern");

        let inner = Shape::centred(1, &[ARRAY[0] - 2, ARRAY[1] - 7], [&ARRAY; 2]);
        let [volume, offsets, _, dimensions, _] = inner.lists();
        succeeds(ompx_target_fill_rect(pointer, &0x3C, 1, 2, volume, offsets, dimensions, device));
        huge.strokes.extend(inner.rows(0).into_iter().map(|row| (row, vec![0x3C])));

        // A column of many rows, and two rows whose pitch is itself past 2³².
        let column = Shape::centred(1, &[ARRAY[0], 3], [&ARRAY, &[ARRAY[0], 3]]);
        let mut far = Shape::centred(1, &[2, 500], [&[2, (1 << 32) + 48], &[2, 500]]);
        far.offsets[0][1] = 1;
        for shape in [column, far] {
            let [volume, there, here, array, packed] = shape.lists();
            let (sent, mut back) = (target.pattern(shape.array_bytes(1)), vec![0; shape.array_bytes(1)]);
            succeeds(omp_target_memcpy_rect(
                pointer,
                sent.as_ptr(),
                1,
                2,
                volume,
                there,
                here,
                array,
                packed,
                device,
                HOST,
            ));
            // On the device, to just beside itself; and from there back to the host.
            let beside = pointer.add(600);
            succeeds(omp_target_memcpy_rect(beside, pointer, 1, 2, volume, there, there, array, array, device, device));
            succeeds(omp_target_memcpy_rect(
                back.as_mut_ptr(),
                beside,
                1,
                2,
                volume,
                here,
                there,
                packed,
                array,
                HOST,
                device,
            ));
            assert_same(&back, &sent, format_args!("{shape:?}"));
            for (row, bytes) in shape.rows(0).into_iter().zip(sent.chunks(shape.volume[1])) {
                huge.strokes.extend([0, 600].map(|shift| (row.start + shift..row.end + shift, bytes.to_vec())));
            }
        }
        huge.verify("a rect fill and strided copies");
    }
    Ok(())
}
