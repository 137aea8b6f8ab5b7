//! The pages of `-h` and `--help`, which hold only the common uses. `--help-all` and the manual page hold the rest.

use std::ffi::OsString;

use clap::Command;

const ABOUT: &str = "top for GPU kernels: what runs, why the GPU idles, and which line to change";

const EXAMPLES: &str = "\
Examples:
  rocmtop -- python train.py       run a program and watch it; ? explains it
  rocmtop 4242                     watch a process that is already running
  rocmtop --summary why -- ./app   say what limits a run, and what to change
  rocmtop trace.json.gz            open a trace: ours, rocprof's or PyTorch's
  rocmtop diff old.json new.json   show what got slower
  rocmtop doctor                   check that this machine is ready
  rocmtop --demo                   see the screen, without a GPU";

const OPTIONS: &str = "\
Common options:
  --summary [FORMAT]   print a report instead of the screen: why, json, csv
  --record PATH        record every event to a new file
  --duration TIME      report after this long, such as 5s
  --attach TARGET      watch a pid, or another machine: ssh://HOST[/PID]
  --headless           run the program with no screen, and attach later
  --operators          show the shapes and types of PyTorch's operators";

const COMMAND_NAMES: &str = "\
Commands:
  diff, export, doctor, thread-trace, capture, replay, env, completions, man";

const COMMANDS: &str = "\
Commands:
  diff           compare two runs
  export         convert a trace to Perfetto, Chrome JSON, CTF or SQLite
  doctor         check this machine; --report writes a file for the developers
  thread-trace   trace one kernel, instruction by instruction
  capture        store GPU work in one file, with its data and code
  replay         run a capture again, without its program
  env            print the variables that load the probe, as for a container
  completions    print a shell's completion script
  man            print the manual page";

const USAGE: &str = "\
Usage: rocmtop [OPTIONS] -- PROGRAM [ARGS...]
       rocmtop [OPTIONS] [PID... | FILE...]
       rocmtop COMMAND [OPTIONS]";

const MORE: &str = "Every option: rocmtop --help-all. One command's: rocmtop COMMAND --help.";

/// Gives `command` the page that the first help option among `words` asks for. Subcommands keep their own pages.
pub fn with_page_for(command: Command, words: &[OsString]) -> Command {
    let page_of = |word: &OsString| match word.to_str()? {
        "--help-all" => Some(None),
        "--help" => Some(Some([ABOUT, EXAMPLES, OPTIONS, COMMANDS, USAGE, MORE].join("\n\n"))),
        "-h" => Some(Some([ABOUT, EXAMPLES, OPTIONS, COMMAND_NAMES, MORE].join("\n\n"))),
        _ => None,
    };
    match words.iter().find_map(page_of).flatten() {
        Some(page) => command.override_help(page),
        None => command,
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    fn rows(section: &str) -> impl Iterator<Item = &str> {
        section.lines().skip(1).map(|line| line.trim_start().split("  ").next().unwrap())
    }

    #[test]
    fn the_pages_name_every_command_and_only_options_that_exist() {
        let command = Cli::command();
        let shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
        let mut expected: Vec<_> = shown.map(Command::get_name).collect();
        expected.sort_unstable();
        let in_a_row = rows(COMMAND_NAMES).flat_map(|row| row.split(", ")).collect::<Vec<_>>();
        for mut names in [in_a_row, rows(COMMANDS).collect()] {
            names.sort_unstable();
            assert_eq!(names, expected);
        }
        for row in rows(OPTIONS) {
            let name = row.split(' ').next().unwrap().strip_prefix("--");
            assert!(command.get_arguments().any(|option| option.get_long() == name), "{row}");
        }
        for example in rows(EXAMPLES) {
            let example = example.replace("--summary ", "--summary=");
            assert!(command.clone().try_get_matches_from(example.split(' ')).is_ok(), "{example}");
        }
    }
}
