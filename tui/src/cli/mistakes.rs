//! Recognizes the common slips on the command line, and says what was probably meant.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use rustix::fs::Access;

use super::pids;

/// The options that set up the probe, by their ids. They have an effect only where rocmtop puts the probe in.
const PROBE_OPTIONS: [&str; 6] = ["api", "api_args", "flight_recorder", "duty", "stacks", "operators"];
/// These have an effect only on a program that rocmtop launches.
const LAUNCH_OPTIONS: [&str; 5] = ["standby", "counters", "kernel_counters", "events", "backend"];

/// Returns rocmtop's own words, which are those after its name and before `--`.
fn own_words(words: &[OsString]) -> &[OsString] {
    let words = words.get(1..).unwrap_or_default();
    &words[..words.iter().position(|word| word == "--").unwrap_or(words.len())]
}

fn is_program(word: &OsStr) -> bool {
    let can_run = |path: &Path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let directories = std::env::var_os("PATH").unwrap_or_default();
    can_run(Path::new(word))
        || std::env::split_paths(&directories).any(|directory| can_run(&directory.join(word)))
}

/// Explains an unknown option, or a number that was taken for a process id, that follows a program's name. It is probably
/// the program's own.
pub fn missing_separator(words: &[OsString], command: &Command, error: &clap::Error) -> Option<String> {
    let own = own_words(words);
    let has_subcommand = own.iter().any(|word| command.find_subcommand(word).is_some());
    let has_number = own.iter().skip_while(|word| !is_program(word)).any(|word| pids::is_pid(word));
    let is_foreign = error.kind() == ErrorKind::UnknownArgument
        || (error.kind() == ErrorKind::ArgumentConflict && has_number);
    if !is_foreign || has_subcommand || own.len() + 1 < words.len() {
        return None;
    }
    let (before, program) = own.split_at(own.iter().position(|word| is_program(word))?);
    let joined =
        |words: &[OsString]| words.iter().map(|word| format!(" {}", word.display())).collect::<String>();
    Some(format!("to run a program, put -- before it: rocmtop{} --{}", joined(before), joined(program)))
}

/// Finds a word that an option with an optional value has taken for its value, or has left for a file, by mistake.
pub fn misplaced_word(words: &[OsString], command: &Command) -> Option<String> {
    own_words(words).windows(2).find_map(|pair| {
        let (word, shown) = (Path::new(&pair[1]), pair[1].display());
        let is_plain_word = pair[1].to_str().is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()));
        if pair[0] == "--counters" && word.is_file() && !is_plain_word {
            Some(format!(
                "{shown} is a file, and not a counter; --counters is for a program that rocmtop launches, and a \
                 trace's counters are read without it: rocmtop {shown}"
            ))
        } else if pair[0] == "--summary" && is_plain_word && !word.exists() && !is_program(&pair[1]) {
            let is_subcommand = command.find_subcommand(&pair[1]).is_some();
            (!is_subcommand).then(|| format!("{shown} is no format and no file; --summary takes rpt-style, json, csv, why, folded or folded-idle"))
        } else {
            None
        }
    })
}

/// Returns a warning for each option on the command line that has no effect. Variables are left alone, because they are
/// often set for a whole job.
pub fn ignored_options(matches: &ArgMatches, may_inject: bool) -> Vec<String> {
    let is_given = |id: &str| matches.value_source(id) == Some(ValueSource::CommandLine);
    let mut warnings = Vec::new();
    if !is_given("program") {
        for id in
            PROBE_OPTIONS.into_iter().filter(|_| !may_inject).chain(LAUNCH_OPTIONS).filter(|id| is_given(id))
        {
            let name = id.replace('_', "-");
            warnings.push(format!("--{name} has no effect here; it is for a program that rocmtop launches"));
        }
    }
    let has_no_screen = is_given("summary") || is_given("headless");
    if is_given("format") && has_no_screen && !is_given("record") && !is_given("record_on") {
        warnings.push("--format has no effect without --record; --summary takes the report's format".into());
    }
    warnings
}
