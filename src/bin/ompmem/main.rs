//! The `ompmem` command.

mod devices;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// What a subcommand returns; `main` prints the error.
type Outcome = Result<ExitCode, Box<dyn std::error::Error>>;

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
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Devices => devices::run(),
    };
    outcome.unwrap_or_else(|error| {
        let closed =
            error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if !closed {
            eprintln!("ompmem: {error}");
        }
        ExitCode::FAILURE
    })
}
