//! Intel's GPUs, through Level Zero. It has no kernels: the driver's fill and copies do all the work.

mod api;
mod context;
mod device;
mod discover;
mod queue;
mod sys;

pub use discover::BACKEND;
