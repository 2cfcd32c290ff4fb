//! What a device's memory was used for: at its peak, over time, and when an allocation failed.

use super::site::Site;
use super::totals::DeviceNumber;
use serde::{Deserialize, Serialize};

/// The bytes that one array has on a device. One without a variable and a site stands for all that are not listed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Holding {
    pub variable: Option<String>,
    pub site: Site,
    pub bytes: u64,
}

/// The run in equal steps, each with what the device held when it was fullest in that step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Timeline {
    pub step_nanoseconds: u64,
    pub series: Vec<Series>,
}

/// As [`Holding`], for each step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Series {
    pub variable: Option<String>,
    pub site: Site,
    pub bytes: Vec<u64>,
}

/// The allocations that failed at one site. All but `calls` is of the first.
#[derive(Clone, Serialize, Deserialize)]
pub struct FailedAllocation {
    pub device: DeviceNumber,
    pub site: Site,
    pub variable: Option<String>,
    pub calls: u64,
    pub bytes: u64,
    /// What the process had on the device, the largest first.
    pub held: Vec<Holding>,
}
