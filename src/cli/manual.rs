//! `completions` and `man`, which are both made from the command line's definition.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use serde_json::json;

use super::arguments::Arguments;
use super::output::Output;

/// Shells offer file names for any value, unless they are told otherwise.
fn with_hints(command: Command) -> Command {
    let hint = |argument: Arg| match argument.get_id().as_str() {
        "source" | "sources" | "drop_sources" => argument.value_hint(ValueHint::AnyPath),
        _ if argument.get_action().takes_values() && argument.get_value_hint() == ValueHint::Unknown => {
            argument.value_hint(ValueHint::Other)
        }
        _ => argument,
    };
    command.mut_args(hint).mut_subcommands(with_hints)
}

fn print(text: Vec<u8>, output: Output) -> Result<()> {
    let text = String::from_utf8(text)?;
    Ok(output.result(&json!({"text": text}), || text.trim_end().to_owned())?)
}

pub fn completions(shell: clap_complete::Shell, output: Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut with_hints(Arguments::command()), "spinney", &mut script);
    print(script, output)
}

/// Each paragraph after the help has a heading, such as `Example:`, and becomes a section.
fn page_of(command: &Command) -> io::Result<Vec<u8>> {
    let (mut page, mut sections) = (Vec::new(), Roff::new());
    let man = Man::new(command.clone().after_help(None));
    man.source(concat!("spinney ", env!("CARGO_PKG_VERSION"))).render(&mut page)?;
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for (heading, text) in after_help.split("\n\n").filter_map(|paragraph| paragraph.split_once(":\n")) {
        sections.control("SH", [heading.to_uppercase().as_str()]).control("nf", []);
        text.lines().for_each(|line| _ = sections.text([roman(line.trim_start())]));
        sections.control("fi", []);
    }
    sections.to_writer(&mut page).map(|()| page)
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    fs::write(folder.join(Man::new(command.clone()).get_filename()), page_of(command)?)?;
    command.get_subcommands().try_for_each(|command| write_pages(command, folder))
}

pub fn pages(folder: Option<&Path>, output: Output) -> Result<()> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let Some(folder) = folder else { return print(page_of(&command)?, output) };
    fs::create_dir_all(folder)
        .and_then(|()| write_pages(&command, folder))
        .map_err(|cause| anyhow!("{}: {cause}", folder.display()))?;
    let folder = folder.display().to_string();
    Ok(output.result(&json!({"folder": folder}), || format!("Wrote the manual pages to {folder}."))?)
}
