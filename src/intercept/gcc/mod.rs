//! Intercepts the code that GCC compiles, and its runtime libgomp.
//!
//! | File | Has | Change it for |
//! |---|---|---|
//! | [`entry_points`] | The `GOMP_target_*` calls that directives compile to, each decoded into a `Directive` | A new entry point |
//! | [`openacc`] | The same for the directives and routines of OpenACC | |
//! | [`items`] | Their map kinds, and how libgomp lays the items out in a block | A new map kind |
//! | `registration` | The exported function by which code with regions announces its image | |
//! | [`plugins`] | libgomp's look-ups in its plugins, and the versions of that interface that we know | A new GCC release |
//! | [`operations`] | The plugins' allocations and transfers, for the profiler | A new `GOMP_OFFLOAD_*` function |
//! | [`link`] | The linking of an image for an NVIDIA GPU, which gets our device heap | |
//! | [`l2_fetch`] | How much a miss of that GPU's L2 cache fetches | |
//! | [`single_items`] | Mapping one item at a time, for the checker | |
//! | [`steps`], `images` | Running a region inside a data region, and what an image holds, for the checker | |
//!
//! - libgomp has no OMPT, so its operations are seen where it calls its plugins.
//! - A plugin of an unknown version is left alone.
//!
//! It may call `driver`, `directives`, `hook` and `profiling` of `intercept`, and the layers below.
//! What a release changes in its `omp_*` routines is a field of `runtime::Description`.

pub mod entry_points;
#[cfg(feature = "c-api")]
pub mod images;
mod items;
mod l2_fetch;
mod link;
pub mod openacc;
mod operations;
pub mod plugins;
#[cfg(feature = "c-api")]
mod registration;
mod single_items;
mod steps;
