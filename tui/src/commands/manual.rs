//! `rocmtop completions` and `rocmtop man`, both made from the command line's own definition.

use std::io::Write;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::Cli;
use crate::screen;
use crate::system::console;

const SYNOPSIS: &str = r".SH SYNOPSIS
.nf
rocmtop [OPTIONS] \-\- PROGRAM [ARGS...]
rocmtop [OPTIONS] \-\-attach TARGET
rocmtop [OPTIONS] [FILE...]
rocmtop COMMAND [OPTIONS]
.fi";

pub fn completions(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rocmtop", &mut script);
    console::print(&script)?;
    Ok(0)
}

/// Prints one manual page for all commands.
pub fn man() -> Result<u8> {
    let mut command = Cli::command();
    command.build();
    let mut page = Vec::new();
    let main = Man::new(command.clone());
    main.render_title(&mut page)?;
    main.render_name_section(&mut page)?;
    writeln!(page, "{SYNOPSIS}")?;
    main.render_options_section(&mut page)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        write_subcommand(&mut page, subcommand)?;
    }
    for section in screen::help::sections() {
        writeln!(page, ".SH {}", section.title.to_uppercase())?;
        for entry in section.entries {
            writeln!(page, ".TP\n\\&{}\n{}", entry.label, entry.text)?;
        }
    }
    // The text after the options in `--help-all` has the examples, an empty line, and the exit statuses.
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (examples, statuses) =
        after_help.trim_start_matches("Examples:\n").split_once("\n\n").unwrap_or_default();
    writeln!(page, ".SH EXAMPLES\n.nf\n{}\n.fi", examples.replace('-', "\\-"))?;
    writeln!(page, ".SH \"EXIT STATUS\"\n{statuses}")?;
    console::print(&page)?;
    Ok(0)
}

/// Writes a subcommand as a section, in which its own sections become subsections.
fn write_subcommand(page: &mut Vec<u8>, subcommand: &Command) -> Result<()> {
    let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
    writeln!(page, ".SH \"ROCMTOP {}\"\n{about}.", subcommand.get_name().to_uppercase())?;
    let mut options = Vec::new();
    Man::new(subcommand.clone()).render_options_section(&mut options)?;
    let options = String::from_utf8_lossy(&options).replace(".SH OPTIONS\n", "").replace(".SH", ".SS");
    page.extend(options.bytes());
    Ok(())
}
