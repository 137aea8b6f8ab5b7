//! Lets `rocmtop PID` stand for `rocmtop --attach PID`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Arg, Command};

/// Puts `--attach` before each number that would be taken for a file's name, unless there is such a file. This is done
/// before parsing, because many options conflict with files.
pub fn spell_out(words: Vec<OsString>, command: &Command) -> Vec<OsString> {
    let mut spelled = Vec::<OsString>::new();
    let mut are_own = true;
    for word in words {
        let is_free = spelled.last().is_some_and(|before| !takes_next_word(before, command));
        are_own &= word != "--" && !(is_free && command.find_subcommand(&word).is_some());
        if are_own && is_free && is_pid(&word) && Path::new(&word).symlink_metadata().is_err() {
            spelled.push("--attach".into());
        }
        spelled.push(word);
    }
    spelled
}

pub fn is_pid(word: &OsStr) -> bool {
    word.to_str().is_some_and(|word| !word.starts_with('+') && word.parse::<u32>().is_ok())
}

fn takes_next_word(word: &OsStr, command: &Command) -> bool {
    let Some(word) = word.to_str() else { return false };
    let is_named = |option: &&Arg| match word.strip_prefix("--") {
        Some(name) => {
            option.get_long() == Some(name) || option.get_all_aliases().is_some_and(|all| all.contains(&name))
        }
        None => word.starts_with('-') && option.get_short().is_some_and(|letter| word.ends_with(letter)),
    };
    let option = command.get_arguments().find(is_named);
    option.is_some_and(|option| option.get_action().takes_values() && !option.is_require_equals_set())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn only_a_number_that_no_option_takes_is_a_pid() {
        for (line, expected) in [
            ("42 43", "--attach 42 --attach 43"),
            ("--summary 42 --record run", "--summary --attach 42 --record run"),
            ("--count 3 --api-args 42", "--count 3 --api-args --attach 42"),
            ("--attach 42", "--attach 42"),
            ("-- sleep 42", "-- sleep 42"),
            ("diff 42 43", "diff 42 43"),
        ] {
            let words =
                |line: &str| format!("rocmtop {line}").split(' ').map(OsString::from).collect::<Vec<_>>();
            assert_eq!(spell_out(words(line), &Cli::command()), words(expected));
        }
    }
}
