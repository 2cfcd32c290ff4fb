//! The `ompmem` command, and installing.

mod bench;
mod budget;
mod install;
mod mpi;
mod run;
mod screen;
