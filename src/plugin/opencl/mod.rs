//! Any OpenCL device that has pointers: Intel's unified shared memory (USM) or shared virtual memory (SVM).

mod api;
mod context;
mod device;
mod discover;
mod kernels;
mod ledger;
mod memory;
mod native;
mod queue;

pub use discover::BACKEND;
