//! Tests that run in a child process, because a driver reads its settings once.

use crate::common::{self, Ran};
pub use crate::drivers::Variables;
use libtest_mimic::{Arguments, Trial};
use ompmem::{Device, Event, Result, Window};
use std::sync::Mutex;
use std::time::Duration;

const CHILD: &str = "TEST_SCENARIO";

pub struct Scenario {
    pub name: &'static str,
    /// The child's environment; the test is ignored without one.
    pub setup: fn() -> Option<Variables>,
    pub body: fn(),
    /// Text that the child's log must have.
    pub logs: &'static [&'static str],
}

/// Each group's name goes in front of those of its scenarios.
pub fn main<const N: usize>(groups: [(&str, Vec<Scenario>); N]) {
    let mut scenarios = groups.into_iter().flat_map(|(group, scenarios)| {
        scenarios.into_iter().map(move |it| Scenario { name: format!("{group}::{}", it.name).leak(), ..it })
    });
    if let Ok(name) = std::env::var(CHILD) {
        return (scenarios.find(|scenario| scenario.name == name).unwrap().body)();
    }
    let trials = scenarios.map(|scenario| {
        let variables = (scenario.setup)();
        let ignored = variables.is_none();
        Trial::test(scenario.name, move || {
            let Ran { stderr, .. } = common::run(
                common::without_settings(std::env::current_exe()?)
                    .envs(variables.ok_or("its driver is not installed")?)
                    .env("OMPMEM_LOG", if scenario.logs.is_empty() { "error" } else { "ompmem::plugin=trace" })
                    .env(CHILD, scenario.name),
            )
            .succeeded();
            match scenario.logs.iter().find(|text| !stderr.contains(**text)) {
                Some(text) => Err(format!("{text:?} is not in the log:\n{stderr}").into()),
                None => Ok(()),
            }
        })
        .with_ignored_flag(ignored)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

/// `length` bytes that have no shorter period.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|index| if index == 0 { 255 } else { random.u8(..255) }).collect()
}

/// One of each kind of fill and copy, checked against the host. It ends at the first error.
pub fn workout(device: Device) -> Result<()> {
    const SIDE: usize = 40;
    let mut model = pattern(SIDE * SIDE * SIDE);
    let mut buffer = device.upload(&model)?;
    for (start, period, count) in
        [(0, 1, 99), (128, 16, 50), (1001, 3, 700), (4001, 300, 9), (9002, 301, 7), (20_003, 5000, 8)]
    {
        let range = start..start + period * count;
        buffer[range.clone()].fill_pattern(&pattern(period))?;
        model[range].copy_from_slice(&pattern(period).repeat(count));
    }
    let batch = [5..6, 70..5000, 9..30, 30_001..63_999];
    buffer.fill_batch(7, &batch)?;
    batch.into_iter().for_each(|range| model[range].fill(7));

    let (volume, dimensions) = ([5, 7, 19], [SIDE; 3]);
    let corners = [[1, 2, 3], [11, 30, 20], [20, 0, 1]];
    let [filled, uploaded, copied] = corners.each_ref().map(|offsets| Window { offsets, dimensions: &dimensions });
    let packed = Window { offsets: &[0; 3], dimensions: &volume };
    let source = pattern(5 * 7 * 19);
    let mut back = vec![0; source.len()];
    buffer.fill_rect(9, &volume, filled)?;
    buffer.copy_rect_from(uploaded, &source, packed, &volume)?;
    buffer.copy_rect_within(uploaded, copied, &volume)?;
    buffer.copy_rect_to(copied, &mut back, packed, &volume)?;
    for (index, &byte) in source.iter().enumerate() {
        for ([z, y, x], byte) in corners.into_iter().zip([9, byte, byte]) {
            model[((z + index / (7 * 19)) * SIDE + y + index / 19 % 7) * SIDE + x + index % 19] = byte;
        }
    }
    assert!(back == source && buffer.to_vec()? == model);
    Ok(())
}

/// Copies a column of a million single bytes up, across and down.
pub fn million_rows(device: Device) -> Result<()> {
    const ROWS: usize = 1_000_000;
    let [left, right] = [&[0, 0], &[0, 2]].map(|offsets| Window { offsets, dimensions: &[ROWS, 3] });
    let (packed, column) = (Window { offsets: &[0, 0], dimensions: &[ROWS, 1] }, pattern(ROWS));
    let (mut buffer, mut back) = (device.alloc_filled(3 * ROWS, 1u8)?, vec![0; ROWS]);
    buffer.copy_rect_from(left, &column, packed, &[ROWS, 1])?;
    buffer.copy_rect_within(left, right, &[ROWS, 1])?;
    buffer.copy_rect_to(right, &mut back, packed, &[ROWS, 1])?;
    assert!(back == column && buffer.to_vec()?.into_iter().eq(column.iter().flat_map(|&byte| [byte, 1, byte])));
    Ok(())
}

/// Whether the library has loaded a file with `name` in its path.
pub fn is_loaded(name: &str) -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains(name)
}

/// Adds a tool that traces devices, without which no operation is timed.
pub fn traced(mut variables: Variables) -> Option<Variables> {
    let tool = common::compile("cc", "libtracing_tool.so", ["-shared", "-fPIC", "examples/tool.c"]);
    variables.push(("OMP_TOOL_LIBRARIES", tool.into()));
    Some(variables)
}

/// Checks the device's time for fills against the host's, in a process that is [`traced`].
pub fn timed(device: Device) {
    static TIMES: Mutex<Vec<(Duration, Duration)>> = Mutex::new(Vec::new());
    let mut buffer = device.alloc::<[u8; 3]>(16 << 20).unwrap();
    buffer.fill([1, 2, 3]).unwrap();
    let _subscription = ompmem::subscribe(|event| {
        if let Event::End { started, device_time: Some(time), .. } = event {
            TIMES.lock().unwrap().push((*time, started.elapsed()));
        }
    });
    (0..5).try_for_each(|value| buffer.fill([value, 8, 9])).unwrap();
    let times = TIMES.lock().unwrap().clone();
    // No memory takes 48 MiB in 10 µs, so a smaller figure has the wrong unit.
    let plausible = |&(device, host): &(Duration, Duration)| device > Duration::from_micros(10) && device <= host;
    assert!(times.len() == 5 && times.iter().all(plausible), "{times:?}");
    workout(device).unwrap();
}
