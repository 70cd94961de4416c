//! `completions` and `man`, which are both made from the command line's definition.

use std::fs;
use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::CommandFactory;
use serde_json::json;

use super::arguments::Arguments;
use super::output::Output;

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if a write fails, as it does on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "spinney", &mut script);
    Ok(stdout().write_all(&script)?)
}

pub fn pages(folder: Option<&Path>, output: Output) -> Result<()> {
    let command = Arguments::command().disable_help_subcommand(true);
    let Some(folder) = folder else { return Ok(clap_mangen::Man::new(command).render(&mut stdout())?) };
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .map_err(|cause| anyhow!("{}: {cause}", folder.display()))?;
    let folder = folder.display().to_string();
    Ok(output.result(&json!({"folder": folder}), || format!("Wrote the manual pages to {folder}."))?)
}
