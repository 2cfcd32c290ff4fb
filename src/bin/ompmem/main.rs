//! The `ompmem` command, with a module for each subcommand.
//!
//! - A subcommand returns its error, and `main` prints it as one line.
//! - Text from files and from other programs is escaped before it reaches a terminal.
//!
//! It may call the library's public Rust interface, and the `collector` and `process` crates.

mod bench;
mod devices;
mod doctor;
mod generate;
mod outcome;
mod report;
mod run;
mod stored;

use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

/// OpenMP's device memory routines at the hardware's speed.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices, and say why a plugin found none
    Devices,
    /// Say what a program will get from ompmem, and why not more, without running it
    Doctor(doctor::Arguments),
    /// Run a program with ompmem in front of its OpenMP runtime, and profile or check it if asked
    Run(run::Arguments),
    /// Show a summary file, merge those of a job's ranks, or compare two runs
    Report(report::Arguments),
    /// Time fills on every device beside the driver or libc, and check them
    Bench(bench::Options),
    /// Print an SVG plot of what `bench --json` measured
    Plot(bench::plot::Options),
    /// Write the man pages, and the completions for bash, zsh and fish
    Generate(generate::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Devices => devices::run(),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Bench(options) => bench::run(&options),
        Command::Plot(options) => bench::plot::run(&options),
        Command::Generate(arguments) => generate::run(&arguments, Arguments::command()),
    };
    outcome.unwrap_or_else(|error| {
        let is_pipe_closed =
            error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if !is_pipe_closed {
            outcome::say(error.to_string());
        }
        ExitCode::FAILURE
    })
}
