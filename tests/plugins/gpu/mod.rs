//! What the CUDA, HIP and HSA plugins ask of their drivers, seen by the test drivers in tests/drivers.
//! A driver ends the process if one of its vendor's rules is broken.

mod amd;
mod commands;
mod control;
mod discovery;
mod faults;
mod neighbours;
mod pageable;

use support::counts;
use support::drivers::gpu::{BARE, with};
use support::scenario::{Scenario, timed, traced};

macro_rules! test {
    ($plugins:literal, $name:literal, $body:expr) => {
        test!($plugins, $name, $body, &[])
    };
    ($plugins:literal, $name:literal, $body:expr, $settings:expr $(, $then:expr)?) => {
        Scenario {
            name: concat!($plugins, "::", $name),
            setup: || with($plugins, $settings)$(.and_then($then))?,
            body: $body,
            logs: &[],
        }
    };
}

/// With one thread, the driver's calls come in the same order on every run.
const ONE_THREAD: (&str, &str) = ("OMPMEM_THREADS", "1");
const KERNEL: (&str, &str) = ("OMPMEM_FILL", "kernel");
const XNACK: &str = "TEST_ROCM_XNACK";
const PAGEABLE: &str = "TEST_CUDA_PAGEABLE";
const VERSION: &str = "TEST_ROCM_VERSION";
const ROCM_6_4: (&str, &str) = (VERSION, "60400000");
const UNLISTED: (&str, &str) = ("TEST_ROCM_ISA", "gfx1031");

macro_rules! on_any {
    ($plugin:literal) => {
        [
            test!($plugin, "devices_are_described_but_not_started", discovery::described),
            test!($plugin, "a_failure_in_discovery_is_explained", discovery::failures),
            test!($plugin, "memset_is_one_command_and_one_wait", commands::memset),
            test!($plugin, "memset_allocates_nothing", commands::no_heap),
            test!($plugin, "no_bytes_make_no_call", commands::no_bytes),
            test!($plugin, "a_batch_is_one_launch_and_one_wait", commands::batch),
            test!($plugin, "a_batch_longer_than_its_list_is_filled", commands::long_batch, &[KERNEL]),
            test!($plugin, "narrow_boxes_take_few_commands", commands::narrow),
            test!($plugin, "pitches_past_2_gib_work", commands::wide_pitches),
            test!($plugin, "pitches_past_2_gib_work_without_kernels", commands::wide_pitches, BARE),
            Scenario {
                logs: &["working without our kernels"],
                ..test!($plugin, "a_fill_without_kernels_takes_logarithmic_commands", commands::logarithmic, BARE)
            },
            test!($plugin, "peers_copy_directly", || commands::peers(0)),
            test!($plugin, "other_devices_copy_through_the_host", || commands::peers(999), BARE),
            test!($plugin, "the_device_times_fills", || timed(counts::devices()[1]), &[], traced),
            test!($plugin, "threads_do_not_share_a_stream", neighbours::streams),
            test!($plugin, "foreign_memory_on_the_wrong_side_is_refused", neighbours::wrong_side),
            test!($plugin, "a_reserved_range_is_usable_as_far_as_it_is_mapped", neighbours::reserved_range),
            test!($plugin, "a_full_device_gets_the_cache_back", faults::full, &[("TEST_GPU_MEMORY", "0x1000000")]),
            test!($plugin, "a_device_without_room_to_stage_works", faults::cramped, &[("TEST_GPU_MEMORY", "0x80000")]),
            test!($plugin, "a_failed_call_leaks_nothing", faults::each_call, &[ONE_THREAD], traced),
            test!(
                $plugin,
                "a_failed_call_leaks_nothing_without_kernels",
                faults::each_call,
                &[BARE, &[ONE_THREAD]].concat()
            ),
            test!($plugin, "after_fork_gpus_refuse_and_the_host_works", faults::fork),
            test!($plugin, "the_driver_catches_a_broken_rule", faults::strictness),
        ]
    };
}

/// For the drivers that have streams, fills and a current device.
macro_rules! with_streams {
    ($plugin:literal) => {
        [
            test!($plugin, "aligned_elements_take_the_drivers_fill", commands::native, &[("OMPMEM_FILL", "native")]),
            test!($plugin, "narrow_boxes_take_few_commands_without_kernels", commands::narrow, BARE),
            test!($plugin, "the_current_device_is_left_as_found", neighbours::current_device),
            test!($plugin, "foreign_memory_is_accepted_and_bounded", neighbours::foreign_memory),
            test!($plugin, "another_threads_capture_is_not_disturbed", neighbours::captures),
            test!($plugin, "a_drivers_error_is_reported_with_its_name", faults::named),
            test!($plugin, "a_free_after_the_drivers_shutdown_succeeds", faults::shut_down),
        ]
    };
}

macro_rules! on_amd {
    ($plugin:literal) => {
        [
            test!($plugin, "a_pointer_has_one_owner_and_an_end", amd::owners),
            test!($plugin, "a_pointer_has_its_owner_in_hips_order", amd::owners, &[("TEST_HIP_REVERSED", "1")]),
            test!($plugin, "host_pools_are_valid_on_both_sides", amd::host_pools),
            test!($plugin, "registered_memory_is_used_by_the_right_address", amd::registered),
            test!($plugin, "a_gpu_with_xnack_takes_host_pointers", amd::xnack, &[(XNACK, "gpu")]),
            test!(
                $plugin,
                "rocm_5_with_xnack_takes_host_pointers",
                amd::xnack,
                &[(XNACK, "gpu"), (VERSION, "50600000")]
            ),
            test!($plugin, "an_apu_takes_any_pointer_on_either_side", amd::xnack, &[(XNACK, "apu")]),
            test!($plugin, "an_apu_gets_pageable_memory", pageable::direct, &[(XNACK, "apu")]),
            test!($plugin, "a_gpu_with_xnack_gets_staged_copies", pageable::staged, &[(XNACK, "gpu")]),
            test!($plugin, "partitions_are_not_confused", amd::partitions, &[("TEST_ROCM_TWINS", "1")]),
            test!($plugin, "an_old_runtime_is_not_shown_generic_code", || discovery::modules(0), &[KERNEL, UNLISTED]),
            test!($plugin, "a_new_runtime_gets_generic_code", || discovery::modules(1), &[KERNEL, UNLISTED, ROCM_6_4]),
        ]
    };
}

pub fn scenarios() -> Vec<Scenario> {
    const BY_DEFAULT: (&str, &str) = ("OMPMEM_PLUGINS", "");
    const FIRST: &str = if cfg!(feature = "hip") { "hip" } else { "hsa" };
    let particular = [
        test!("cuda", "a_driver_without_a_gpu_is_explained", discovery::cuda_without_gpu),
        test!("cuda", "a_gpu_with_the_hosts_page_tables_gets_pageable_memory", pageable::direct, &[(PAGEABLE, "ats")]),
        test!("cuda", "a_gpu_with_hmm_gets_staged_copies", pageable::staged, &[(PAGEABLE, "hmm")]),
        test!("hip", "the_last_error_is_the_programs_own", neighbours::last_hip_error, &[ROCM_6_4]),
        test!("hip_5_0", "works", amd::old_hip, &[(VERSION, "50000000")]),
        test!("hsa", "each_gpu_appears_once", || amd::each_gpu_once(FIRST), &[BY_DEFAULT]),
        test!("hip,hsa", "each_gpu_appears_once", || amd::each_gpu_once("hip")),
        test!("hip,hsa", "the_order_decides", || amd::each_gpu_once("hsa"), &[("OMPMEM_PLUGINS", "hsa,hip")]),
        test!("hsa", "a_copy_that_fails_later_is_reported", amd::failed_copies, BARE),
        test!("hsa", "a_stopped_queue_is_reported", amd::stopped_queue),
        test!("hsa", "a_full_queue_is_waited_for", amd::many_packets, &[("TEST_HSA_PACKETS", "4")]),
        test!("hsa", "the_engine_copies_boxes_without_kernels", || amd::engine_boxes(1), BARE),
        test!("hsa", "boxes_need_no_engine", || amd::engine_boxes(100), &[BARE, &[("TEST_HSA_NO_SDMA", "1")]].concat()),
        test!("hsa", "read_only_memory_is_uploaded", amd::read_only_source),
        test!("cuda,hip", "vendors_copy_through_bounded_staging", commands::between_vendors, &[ONE_THREAD]),
        Scenario {
            name: "hip::the_real_runtime_without_a_gpu_is_explained",
            setup: || discovery::no_gpu(true),
            body: discovery::real_hip,
            logs: &[],
        },
        Scenario {
            name: "hsa::the_runtime_is_not_loaded_without_a_gpu",
            setup: || discovery::no_gpu(false),
            body: discovery::hsa_is_not_loaded,
            logs: &[],
        },
    ];
    let mut all: Vec<_> = [on_any!("cuda"), on_any!("hip"), on_any!("hsa")].into_iter().flatten().collect();
    all.extend([with_streams!("cuda"), with_streams!("hip")].into_iter().flatten());
    all.extend([on_amd!("hip"), on_amd!("hsa")].into_iter().flatten().chain(particular));
    all
}
