//! `rocmtop completions` and `rocmtop man`, both made from the command line's own definition.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::Cli;
use crate::output;
use crate::screen::keys::BINDINGS;

pub fn completions(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rocmtop", &mut script);
    output::print(&script).map(|()| 0)
}

/// One page for all commands.
pub fn man() -> Result<u8> {
    let (mut command, mut page) = (Cli::command(), Vec::new());
    command.build();
    let whole = Man::new(command.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    page.extend(b".SH SYNOPSIS\n.nf\nrocmtop [OPTIONS] \\-\\- PROGRAM [ARGS...]\nrocmtop [OPTIONS] \\-\\-attach TARGET\n");
    page.extend(b"rocmtop [OPTIONS] [FILE...]\nrocmtop COMMAND [OPTIONS]\n.fi\n");
    whole.render_options_section(&mut page)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
        page.extend(format!(".SH \"ROCMTOP {}\"\n{about}.\n", subcommand.get_name().to_uppercase()).bytes());
        let mut options = Vec::new();
        Man::new(subcommand.clone()).render_options_section(&mut options)?;
        let options = String::from_utf8_lossy(&options).replace(".SH OPTIONS\n", "").replace(".SH", ".SS");
        page.extend(options.bytes());
    }
    page.extend(b".SH KEYS\n");
    for binding in BINDINGS {
        page.extend(format!(".TP\n\\&{}\n{}\n", binding.label, binding.help).bytes());
    }
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (examples, status) =
        examples.trim_start_matches("Examples:\n").split_once("\n\n").unwrap_or_default();
    page.extend(
        format!(".SH EXAMPLES\n.nf\n{}\n.fi\n.SH \"EXIT STATUS\"\n{status}\n", examples.replace('-', "\\-"))
            .bytes(),
    );
    output::print(&page).map(|()| 0)
}
