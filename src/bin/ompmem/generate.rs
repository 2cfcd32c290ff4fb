//! `ompmem generate`: writes the man pages and the shells' completions from the command's definition.

use crate::outcome::{Outcome, Result};
use clap_complete::{Generator, Shell};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A data folder, such as ~/.local/share; each file goes where man or its shell looks below it
    #[arg(value_name = "FOLDER", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/ompmem"),
    (Shell::Zsh, "zsh/site-functions/_ompmem"),
    (Shell::Fish, "fish/vendor_completions.d/ompmem.fish"),
];

pub fn run(arguments: &Arguments, definition: clap::Command) -> Outcome {
    let mut command = definition.bin_name("ompmem").disable_help_subcommand(true);
    command.build();
    for (shell, file) in COMPLETIONS {
        let mut script = Vec::new();
        shell.try_generate(&command, &mut script)?;
        write(&arguments.folder.join(file), &script)?;
    }
    for command in std::iter::once(&command).chain(command.get_subcommands()) {
        let page = clap_mangen::Man::new(command.clone()).source(concat!("ompmem ", env!("CARGO_PKG_VERSION")));
        let mut text = Vec::new();
        page.render(&mut text)?;
        write(&arguments.folder.join("man/man1").join(page.get_filename()), &text)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write(file: &Path, contents: &[u8]) -> Result<()> {
    let written = file.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(file, contents));
    Ok(written.map_err(|error| format!("cannot write {}: {error}", file.display()))?)
}
