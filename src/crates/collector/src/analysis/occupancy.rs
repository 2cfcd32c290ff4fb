//! One device's memory by array: now, at its peak, and over time.
//!
//! Nothing is copied at a peak. Changes are numbered, each step of the run notes the number of its fullest moment, and
//! an array keeps those of its earlier sizes that such a moment needs.

use crate::summary::{Holding, Series, Site, Timeline};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const MAX_HOLDINGS: usize = 32;
const MAX_SERIES: usize = 8;
const MAX_STEPS: usize = 128;
const FIRST_STEP_NANOSECONDS: u64 = 1000;

/// Gives an array's variable and site.
type Name<'a> = &'a dyn Fn(usize) -> (Option<String>, Site);

/// The bytes that were held after so many changes.
#[derive(Clone, Copy, Default)]
struct Moment {
    changes: u64,
    bytes: u64,
}

impl Moment {
    /// Of two that are equally full, this one.
    fn or_fuller(self, other: Self) -> Self {
        if other.bytes > self.bytes { other } else { self }
    }
}

#[derive(Clone, Default)]
struct Steps {
    doublings: u32,
    fullest: Vec<Moment>,
}

impl Steps {
    fn nanoseconds(&self) -> u64 {
        FIRST_STEP_NANOSECONDS << self.doublings
    }

    /// Adds the steps up to `time`, which begin with what is held `now`. An earlier time belongs to the last step.
    fn extend_to(&mut self, time: u64, now: Moment) {
        if time < self.nanoseconds().saturating_mul(self.fullest.len() as u64) {
            return;
        }
        while time / self.nanoseconds() >= MAX_STEPS as u64 {
            self.fullest = self.fullest.chunks(2).map(|pair| pair[0].or_fuller(pair[pair.len() - 1])).collect();
            self.doublings += 1;
        }
        self.fullest.resize((time / self.nanoseconds()) as usize + 1, now);
    }
}

/// An array's sizes, the oldest first. The last is the present one.
#[derive(Default)]
struct History(Vec<Moment>);

impl History {
    fn at(&self, moment: Moment) -> u64 {
        self.0[..self.0.partition_point(|it| it.changes <= moment.changes)].last().map_or(0, |it| it.bytes)
    }

    fn set(&mut self, size: Moment, fullest: &[Moment]) {
        self.0.pop_if(|last| fullest.last().is_none_or(|it| it.changes < last.changes));
        if self.0.len() >= 2 * MAX_STEPS {
            self.0 = fullest.iter().map(|&moment| Moment { bytes: self.at(moment), ..moment }).collect();
        }
        self.0.push(size);
    }
}

#[derive(Default)]
pub struct Occupancy {
    arrays: FxHashMap<usize, History>,
    steps: Steps,
    now: Moment,
}

impl Occupancy {
    /// `time` is nanoseconds since the run began. It may go back a little between threads.
    pub fn add(&mut self, array: usize, bytes: u64, time: u64) {
        let bytes = bytes.min(u64::MAX - self.now.bytes);
        self.change(array, time, |held| held + bytes);
    }

    /// Removes no more than the array holds.
    pub fn remove(&mut self, array: usize, bytes: u64, time: u64) {
        self.change(array, time, |held| held.saturating_sub(bytes));
    }

    fn change(&mut self, array: usize, time: u64, resize: impl Fn(u64) -> u64) {
        self.steps.extend_to(time, self.now);
        let history = self.arrays.entry(array).or_default();
        let before = history.0.last().map_or(0, |it| it.bytes);
        let size = Moment { changes: self.now.changes + 1, bytes: resize(before) };
        history.set(size, &self.steps.fullest);
        self.now = Moment { bytes: self.now.bytes - before + size.bytes, ..size };
        if let Some(fullest) = self.steps.fullest.last_mut() {
            *fullest = fullest.or_fuller(self.now);
        }
    }

    /// The 32 largest arrays, the largest first, and then the rest as one holding without a variable and a site.
    pub fn now(&self, name: Name) -> Vec<Holding> {
        self.holdings(self.now, name)
    }

    /// As [`Self::now`], when the device was first at its fullest.
    pub fn at_peak(&self, name: Name) -> Vec<Holding> {
        self.holdings(self.steps.fullest.iter().copied().fold(Moment::default(), Moment::or_fuller), name)
    }

    /// The run up to `end`, with the 8 largest arrays and the rest. `None` if nothing was ever held.
    pub fn timeline(&self, end: u64, name: Name) -> Option<Timeline> {
        let mut steps = self.steps.clone();
        steps.extend_to(end.saturating_sub(1), self.now);
        let sizes = |history: &History| Vec::from_iter(steps.fullest.iter().map(|&moment| history.at(moment)));
        let mut rest = Vec::from_iter(steps.fullest.iter().map(|it| it.bytes));
        let mut series = Vec::new();
        for (_, array) in self.largest(MAX_SERIES, |history| sizes(history).into_iter().max().unwrap_or(0)) {
            let ((variable, site), bytes) = (name(array), sizes(&self.arrays[&array]));
            rest.iter_mut().zip(&bytes).for_each(|(rest, bytes)| *rest -= bytes);
            series.push(Series { variable, site, bytes });
        }
        if rest.iter().any(|&bytes| bytes > 0) {
            series.push(Series { variable: None, site: Site::default(), bytes: rest });
        }
        (!series.is_empty()).then(|| Timeline { step_nanoseconds: steps.nanoseconds(), series })
    }

    fn holdings(&self, moment: Moment, name: Name) -> Vec<Holding> {
        let largest = self.largest(MAX_HOLDINGS, |history| history.at(moment));
        let rest = moment.bytes - largest.iter().map(|it| it.0).sum::<u64>();
        let named = largest.into_iter().map(|(bytes, array)| (bytes, name(array)));
        let all = named.chain((rest > 0).then(|| (rest, Default::default())));
        all.map(|(bytes, (variable, site))| Holding { variable, site, bytes }).collect()
    }

    /// Sizes with their arrays.
    fn largest(&self, count: usize, size: impl Fn(&History) -> u64) -> Vec<(u64, usize)> {
        let sizes = self.arrays.iter().map(|(&array, history)| (size(history), array));
        let mut sizes = Vec::from_iter(sizes.filter(|it| it.0 > 0));
        sizes.sort_unstable_by_key(|&(bytes, array)| (Reverse(bytes), array));
        sizes.truncate(count);
        sizes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(array: usize) -> (Option<String>, Site) {
        (Some(array.to_string()), Site::default())
    }

    fn listed(holdings: Vec<Holding>) -> Vec<(Option<String>, u64)> {
        holdings.into_iter().map(|it| (it.variable, it.bytes)).collect()
    }

    fn ranked(sizes: &[u64]) -> Vec<usize> {
        let mut arrays = Vec::from_iter((0..sizes.len()).filter(|&it| sizes[it] > 0));
        arrays.sort_by_key(|&it| Reverse(sizes[it]));
        arrays
    }

    fn expected(sizes: &[u64]) -> Vec<(Option<String>, u64)> {
        let arrays = ranked(sizes);
        let rest = arrays.iter().skip(32).map(|&it| sizes[it]).reduce(|a, b| a + b);
        arrays.iter().take(32).map(|&it| (name(it).0, sizes[it])).chain(rest.map(|it| (None, it))).collect()
    }

    /// The first of the fullest.
    fn fullest(states: &[(u64, Vec<u64>)]) -> &[u64] {
        &states.iter().min_by_key(|it| Reverse(it.1.iter().sum::<u64>())).unwrap().1
    }

    #[test]
    fn agrees_with_a_copy_of_every_state() {
        for seed in 1..=60u64 {
            let mut state = seed;
            let mut random = |limit: u64| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                (state >> 33) % limit
            };
            let mut sizes = vec![0u64; [1, 3, 12, 50][seed as usize % 4]];
            let (mut occupancy, mut states) = (Occupancy::default(), vec![(0, sizes.clone())]);
            let (mut clock, mut latest) = (0u64, 0);
            for _ in 0..2000 {
                clock += if random(400) == 0 { random(clock + 1) } else { random(seed * seed) };
                let time = clock.saturating_sub(random(300));
                let (array, bytes) = (random(sizes.len() as u64) as usize, random(5) * 8);
                if random(5) < 2 + seed % 3 {
                    occupancy.add(array, bytes, time);
                    sizes[array] += bytes;
                } else {
                    occupancy.remove(array, bytes, time);
                    sizes[array] = sizes[array].saturating_sub(bytes);
                }
                latest = time.max(latest);
                states.push((latest, sizes.clone()));
            }
            assert_eq!(listed(occupancy.now(&name)), expected(&sizes), "{seed}");
            assert_eq!(listed(occupancy.at_peak(&name)), expected(fullest(&states)), "{seed}");

            let end = latest + 1 + random(3) * latest;
            let Timeline { step_nanoseconds: step, series } = occupancy.timeline(end, &name).unwrap();
            let before = |time| states.partition_point(|it| it.0 < time);
            let during = |at| fullest(&states[before(at * step).saturating_sub(1)..before((at + 1) * step)]);
            let steps = Vec::from_iter((0..end.div_ceil(step)).map(during));
            assert!(steps.len() <= 128 && (steps.len() > 64 || step == FIRST_STEP_NANOSECONDS), "{seed}");
            let most = Vec::from_iter((0..sizes.len()).map(|array| steps.iter().map(|it| it[array]).max().unwrap()));
            let arrays = ranked(&most);
            let sums = |arrays: &[usize]| Vec::from_iter(steps.iter().map(|it| arrays.iter().map(|&a| it[a]).sum()));
            let mut model: Vec<(_, Vec<u64>)> = arrays.iter().take(8).map(|&it| (name(it).0, sums(&[it]))).collect();
            model.extend((arrays.len() > 8).then(|| (None, sums(&arrays[8..]))));
            assert_eq!(Vec::from_iter(series.into_iter().map(|it| (it.variable, it.bytes))), model, "{seed}");
        }
    }

    #[test]
    fn a_run_of_new_peaks_takes_bounded_memory() {
        let mut occupancy = Occupancy::default();
        (0..100_000).for_each(|call| occupancy.add(call as usize % 3, 1, call * 50));
        assert!(occupancy.arrays.values().all(|it| it.0.len() <= 2 * MAX_STEPS));
        assert_eq!(listed(occupancy.at_peak(&name)), expected(&[33_334, 33_333, 33_333]));
    }

    #[test]
    fn nothing_held_has_no_timeline_and_the_largest_numbers_fit() {
        let mut occupancy = Occupancy::default();
        occupancy.remove(0, 8, 5);
        assert!(occupancy.timeline(10, &name).is_none() && occupancy.at_peak(&name).is_empty());
        (0..2).for_each(|array| occupancy.add(array, u64::MAX, u64::MAX));
        assert_eq!(occupancy.timeline(u64::MAX, &name).unwrap().series[0].bytes.last(), Some(&u64::MAX));
    }
}
