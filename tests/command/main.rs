//! The `ompmem` command, and installing.

mod bench;
mod install;
mod mpi;
mod run;
