//! Timing fills, and reading them back.

use super::baseline::{Baseline, Fill};
use super::offload;
use super::report::{Measurement, Timing, size_text};
use crate::outcome::Result;
use ompmem::Slice;
use std::fmt;
use std::time::{Duration, Instant};

/// The bytes after a fill that must stay as they were.
pub const REDZONE_BYTES: usize = 64;
/// No pattern has this byte.
const POISON: u8 = 0;
const FEWEST_SAMPLES: usize = 3;
const MOST_SAMPLES: usize = 5001;
/// Quicker calls are timed in batches, so that reading the clock does not count.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(4);
const READ_BACK_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct Case {
    pub size: usize,
    /// The pattern's size; 1 is memset.
    pub pattern: usize,
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.pattern {
            1 => write!(formatter, "memset of {}", size_text(self.size)),
            pattern => write!(formatter, "fill of {} with a {pattern}-byte pattern", size_text(self.size)),
        }
    }
}

impl Case {
    pub fn measure(
        self,
        buffer: &mut Slice<u8>,
        baseline: &mut Baseline,
        peer: Option<&mut Fill<'static>>,
        budget: Duration,
    ) -> Result<Measurement> {
        let Self { size, pattern } = self;
        let bytes = size - size % pattern;
        // The last byte is like no other, so that the pattern has no shorter period.
        let content = Vec::from_iter((0..pattern - 1).map(|index| (index % 251) as u8 + 1).chain([0xfd]));
        let mut ours: Fill = match pattern {
            1 => Box::new(|bytes, pattern| Ok(bytes.memset(pattern[0])?)),
            _ => Box::new(|bytes, pattern| Ok(bytes.fill_pattern(pattern)?)),
        };
        let mut enter = |name, fill, pattern| Runner::enter(name, fill, pattern, &mut buffer[..bytes + REDZONE_BYTES]);
        let mut pair = vec![enter("ompmem", &mut ours, &content)?];
        if baseline.direct || pattern > 1 {
            pair.push(enter(baseline.name, &mut baseline.fill, &content[pattern - 1..])?);
        }
        // The peer can be a thousand times slower, so it takes its few samples alone.
        let mut peer = peer.map(|fill| enter(offload::NAME, fill, &content)).transpose()?;
        race(&mut pair, &mut buffer[..bytes], budget)?;
        race(peer.as_mut_slice(), &mut buffer[..bytes], budget / 4)?;
        let mut timings = pair.into_iter().map(|runner| runner.timing(bytes));
        let (ompmem, baseline) = (timings.next().ok_or("nothing was timed")?, timings.next());
        let ratio = baseline.as_ref().map(|baseline| ompmem.seconds / baseline.seconds);
        Ok(Measurement { size, pattern, bytes, ompmem, baseline, ratio, peer: peer.map(|peer| peer.timing(bytes)) })
    }
}

struct Runner<'a> {
    fill: &'a mut Fill<'static>,
    pattern: &'a [u8],
    calls_per_sample: u32,
    samples: Vec<f64>,
}

impl<'a> Runner<'a> {
    /// Checks that `fill` is right on all of `buffer` but the redzone at its end, which also warms it up.
    fn enter(name: &str, fill: &'a mut Fill<'static>, pattern: &'a [u8], buffer: &mut Slice<u8>) -> Result<Self> {
        buffer.memset(POISON)?;
        let (bytes, redzone) = buffer.split_at_mut(buffer.len() - REDZONE_BYTES);
        fill(bytes, pattern)?;
        let past_end = first_difference(redzone, &[POISON])?.map(|at| bytes.len() + at);
        if let Some(at) = first_difference(bytes, pattern)?.or(past_end) {
            return Err(format!("{name} left a wrong byte at offset {at}").into());
        }
        let mut runner = Self { fill, pattern, calls_per_sample: 1, samples: Vec::new() };
        // Of three tries, one is likely to be neither cold nor interrupted.
        while runner.is_too_quick(bytes)? {
            runner.calls_per_sample *= 2;
        }
        Ok(runner)
    }

    fn is_too_quick(&mut self, bytes: &mut Slice<u8>) -> Result<bool> {
        let tries = if bytes.len() <= READ_BACK_BYTES { 3 } else { 0 };
        (0..tries).try_fold(false, |quick, _| Ok(quick || self.sample(bytes)? < SHORTEST_SAMPLE))
    }

    fn sample(&mut self, bytes: &mut Slice<u8>) -> Result<Duration> {
        let start = Instant::now();
        for _ in 0..self.calls_per_sample {
            (self.fill)(bytes, self.pattern)?;
        }
        Ok(start.elapsed())
    }

    fn timing(mut self, bytes: usize) -> Timing {
        self.samples.sort_by(f64::total_cmp);
        let seconds = self.samples[self.samples.len() / 2];
        Timing { seconds, gb_per_s: bytes as f64 / seconds / 1e9, samples: self.samples.len() }
    }
}

/// Samples in rounds, each of which starts with another runner.
fn race(runners: &mut [Runner], bytes: &mut Slice<u8>, budget: Duration) -> Result<()> {
    let start = Instant::now();
    for round in (0..MOST_SAMPLES).take_while(|&round| round < FEWEST_SAMPLES || start.elapsed() < budget) {
        for turn in 0..runners.len() {
            let runner = &mut runners[(round + turn) % runners.len()];
            let time = runner.sample(bytes)?;
            runner.samples.push(time.as_secs_f64() / f64::from(runner.calls_per_sample));
        }
    }
    Ok(())
}

/// The offset of the first byte that does not repeat `pattern`.
fn first_difference(bytes: &Slice<u8>, pattern: &[u8]) -> Result<Option<usize>> {
    let expected = pattern.repeat(bytes.len().min(READ_BACK_BYTES).div_ceil(pattern.len()));
    let mut found = vec![0; expected.len()];
    for start in (0..bytes.len()).step_by(expected.len()) {
        let found = &mut found[..expected.len().min(bytes.len() - start)];
        bytes[start..start + found.len()].copy_to(found)?;
        if !expected.starts_with(found) {
            let index = found.iter().zip(&expected).position(|(found, expected)| found != expected);
            return Ok(index.map(|index| start + index));
        }
    }
    Ok(None)
}
