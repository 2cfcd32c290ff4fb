//! Sub-volumes of a destination array (side 0) and a source array (side 1).

use fastrand::Rng;
use std::ops::Range;

#[derive(Debug, Clone)]
pub struct Shape {
    pub element_size: usize,
    pub volume: Vec<usize>,
    pub offsets: [Vec<usize>; 2],
    pub dimensions: [Vec<usize>; 2],
}

impl Shape {
    /// `volume` in the middle of two arrays.
    pub fn centred(element_size: usize, volume: &[usize], dimensions: [&[usize]; 2]) -> Self {
        let offsets = dimensions.map(|array| array.iter().zip(volume).map(|(all, part)| (all - part) / 2).collect());
        Self { element_size, volume: volume.into(), offsets, dimensions: dimensions.map(Vec::from) }
    }

    /// Grows a single element at random, `steps` times, as long as both arrays fit `bytes`.
    pub fn random(rng: &mut Rng, element_size: usize, rank: usize, steps: usize, bytes: usize) -> Self {
        let ones = vec![1; rank];
        let mut shape = Self::centred(element_size, &ones, [&ones; 2]);
        for _ in 0..steps {
            let (mut grown, axis, side, by) = (shape.clone(), rng.usize(..rank), rng.usize(..2), rng.usize(1..3));
            grown.dimensions[side][axis] += by;
            match rng.u8(..4) {
                0 => grown.offsets[side][axis] += by,
                1 => {}
                _ => {
                    grown.dimensions[1 - side][axis] += by;
                    grown.volume[axis] += by;
                }
            }
            if grown.largest_array() <= bytes {
                shape = grown;
            }
        }
        shape
    }

    pub fn rank(&self) -> i32 {
        self.volume.len() as i32
    }

    pub fn array_bytes(&self, side: usize) -> usize {
        self.element_size * self.dimensions[side].iter().product::<usize>()
    }

    pub fn largest_array(&self) -> usize {
        self.array_bytes(0).max(self.array_bytes(1))
    }

    /// The lists, in the order of `omp_target_memcpy_rect`'s arguments.
    pub fn lists(&self) -> [*const usize; 5] {
        [&self.volume, &self.offsets[0], &self.offsets[1], &self.dimensions[0], &self.dimensions[1]]
            .map(|list| list.as_ptr())
    }

    /// The bytes of each innermost row, in order.
    pub fn rows(&self, side: usize) -> Vec<Range<usize>> {
        let last = self.volume.len() - 1;
        let mut starts = vec![0];
        for axis in 0..=last {
            let (offset, extent) = (self.offsets[side][axis], self.dimensions[side][axis]);
            let count = if axis == last { 1 } else { self.volume[axis] };
            starts =
                starts.iter().flat_map(|outer| (0..count).map(move |index| outer * extent + offset + index)).collect();
        }
        starts.iter().map(|start| start * self.element_size..(start + self.volume[last]) * self.element_size).collect()
    }
}

/// Shapes on which plugins choose differently: narrow and wide rows, faces, odd pitches, high ranks.
pub fn notable() -> Vec<Shape> {
    let cube: &[usize] = &[12, 12, 12];
    let padded = |every: usize| (0..16).map(|axis| if axis % every == 1 { 3 } else { 2 }).collect::<Vec<_>>();
    let mut shapes = vec![
        Shape::centred(8, &[1, 10, 10], [cube, &[1, 10, 10]]),
        Shape::centred(8, &[10, 1, 10], [&[10, 1, 10], cube]),
        Shape::centred(8, &[10, 10, 1], [cube, cube]),
        Shape::centred(3, &[3, 4, 5], [&[4, 7, 9], &[5, 5, 6]]),
        Shape::centred(4, &[2, 3, 0], [&[3, 4, 5], &[2, 3, 4]]),
        Shape::centred(8, &[128, 128, 1], [&[130, 130, 18], &[128, 128, 1]]),
        Shape::centred(1, &[3, 70_000, 2], [&[3, 70_001, 3], &[4, 70_000, 2]]),
        Shape::centred(2, &[70_000, 2, 1], [&[70_000, 2, 1], &[70_000, 3, 2]]),
        Shape::centred(1, &[3, (3 << 20) + 5], [&[3, (3 << 20) + 38], &[3, (3 << 20) + 7]]),
        Shape::centred(4, &[5, 600, 1000], [&[5, 603, 1003], &[6, 600, 1024]]),
        Shape::centred(1, &[2; 16], [&padded(4), &padded(7)]),
    ];
    for (element_size, width) in
        [(1, 1), (2, 1), (1, 3), (4, 1), (1, 7), (4, 3), (16, 1), (1, 33), (8, 8), (24, 5), (1, 257), (4, 1024)]
    {
        for rows in [5, 700] {
            shapes.push(Shape::centred(element_size, &[rows, width], [&[rows + 2, width + 3], &[rows, 2 * width]]));
        }
    }
    shapes
}
