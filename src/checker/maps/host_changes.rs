//! What the host has changed in mapped data, and has not uploaded.

use super::device_memory::Memory;
use super::mapping::{Mapping, Mask};
use crate::plugin::Result;
use std::ops::Range;

/// The most changed pages of a mapping that are looked at byte by byte.
const SAMPLE: usize = 256;

/// A page in which the device has old values.
pub struct StalePage {
    pub page: usize,
    /// Of its first byte on the host.
    address: usize,
    pub on_host: Vec<u8>,
    pub on_device: Vec<u8>,
    /// The bytes that the host has changed.
    pub mask: Mask,
}

impl StalePage {
    /// Those of the bytes that the host has changed.
    pub fn indices(&self) -> impl Iterator<Item = usize> {
        (0..self.on_host.len()).filter(|index| self.mask.has(self.address + index))
    }

    /// The device's bytes as they would be after an upload of the changes.
    pub fn brought_up_to_date(&self) -> Vec<u8> {
        let mut bytes = self.on_device.clone();
        self.indices().for_each(|index| bytes[index] = self.on_host[index]);
        bytes
    }

    /// `bytes` with the device's old value wherever they have the host's new one.
    pub fn with_old_values(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for index in self.indices() {
            bytes[index] = if bytes[index] == self.on_host[index] { self.on_device[index] } else { bytes[index] };
        }
        bytes
    }
}

pub struct HostChanges {
    /// Every page that the host has changed.
    pub pages: Vec<usize>,
    /// Some of them, of which none has an empty mask.
    pub sample: Vec<StalePage>,
    /// Whether it is certain that these are the host's bytes, and that no region has written them since.
    pub is_certain: bool,
}

impl HostChanges {
    /// Those at the `offsets`. `unexamined` is the device's count of that name.
    pub fn find(
        mapping: &mut Mapping,
        offsets: &Range<usize>,
        memory: Memory,
        unexamined: u64,
    ) -> Result<Option<Self>> {
        mapping.notice_broken_guard();
        let Some(baseline) = mapping.baseline.as_ref().filter(|_| mapping.is_readable()) else { return Ok(None) };
        let pages = baseline.changed(mapping.device.pages(offsets).filter(|&page| !mapping.is_guarded(page)));
        let is_ordered = mapping.compared_at == Some(unexamined);
        // The first ones, the last, and some from everywhere between.
        let step = pages.len().div_ceil(SAMPLE / 2).max(1);
        let is_sampled = |index: usize| index < SAMPLE / 2 || index.is_multiple_of(step) || index == pages.len() - 1;
        let sampled = Vec::from_iter((0..pages.len()).filter(|&index| is_sampled(index)).map(|index| pages[index]));
        let (mut sample, mut is_certain) = (Vec::new(), is_ordered && !mapping.is_used_by_address);
        for (&page, on_device) in sampled.iter().zip(mapping.device_pages(memory, &sampled)?) {
            let (on_host, first) = (mapping.host_page(page), mapping.device.offsets(page).start);
            let (before, is_device_as_before) = (baseline.bytes(page), baseline.had(page, &on_device));
            // Where both sides have changed, the host counts only if it is known to have come last.
            let is_hosts = |index: usize| match before {
                Some(before) => before[index] != on_host[index] && (is_ordered || before[index] == on_device[index]),
                None => is_ordered || is_device_as_before,
            };
            let mask =
                mapping.differences(page, &on_device, |index| offsets.contains(&(first + index)) && is_hosts(index));
            if !mask.is_empty() {
                is_certain &= before.is_some() || is_device_as_before;
                sample.push(StalePage {
                    page,
                    address: mapping.host.start + first,
                    on_host: on_host.to_vec(),
                    on_device,
                    mask,
                });
            }
        }
        Ok((!pages.is_empty()).then_some(Self { pages, sample, is_certain }))
    }

    /// The offsets from the first changed byte to the last.
    pub fn hull(&self, mapping: &Mapping) -> Range<usize> {
        mapping.hull(self.sample.iter().map(|it| (it.page, &it.mask)))
    }

    /// Makes them no changes any more. No guard is on those pages.
    pub fn forget(&self, mapping: &mut Mapping) {
        mapping.host_write = 0;
        for run in self.pages.chunk_by(|a, b| a + 1 == *b) {
            let offsets = mapping.device.offsets(run[0]).start..mapping.device.offsets(run[run.len() - 1]).end;
            mapping.baseline.iter_mut().for_each(|baseline| baseline.renew(&offsets));
        }
    }
}
