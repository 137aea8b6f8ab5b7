//! Takes personal data out of the texts that go into the report. They come from ROCm and the loader, and can say anything.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use regex::{Captures, Regex};
use rocmtop_protocol::{endpoint, process};

/// These are the same on every machine, and our own remedies name them.
const PUBLIC_PATHS: [&str; 4] = ["/dev/kfd", "/dev/dri", "/dev/dxg", "/tmp"];
/// A shorter value of a variable, such as `1` or `true`, says nothing of its owner and is part of many texts.
const SHORTEST_VALUE: usize = 6;
/// A shorter name is replaced only as a whole word, so that a user called `rocm` does not spoil `rocmtop`.
const SHORTEST_NAME_INSIDE_WORDS: usize = 5;
const LONGEST_MESSAGE: usize = 2000;

/// A word with a slash in it.
const PATH: &str = r#"[^\s'"`(\[]*/[^\s'"`]*[^\s'"`.,:;)\]]"#;
/// What has the form of personal data, and what takes its place.
const FORMS: [(&str, &str); 5] = [
    (r"\b([A-Z][A-Z0-9_]+)=\S+", "$1=<value>"),
    (r"[\w.+-]+@[\w.-]*\w", "<address>"),
    (r"\b\d{1,3}(\.\d{1,3}){3}\b|\b[[:xdigit:]]{1,4}(::?[[:xdigit:]]{1,4}){3,}\b", "<address>"),
    (r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|(0x)?[[:xdigit:]]{12,}", "<id>"),
    (r"(?i)\b(serial( number)?|uuid|unique.id)([:=] ?)\S+", "$1$3<id>"),
];

pub struct Scrubber {
    /// The values of variables, the longest first. They find the paths that have spaces in them too.
    values: Vec<String>,
    /// The names of the user and of the host, the longest first.
    names: Vec<Regex>,
    path: Regex,
    forms: Vec<(Regex, &'static str)>,
}

impl Scrubber {
    pub fn for_this_machine() -> Result<Self> {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let mut names = vec![process::host_name()];
        names.extend(["USER", "LOGNAME", "SUDO_USER", "HOSTNAME"].into_iter().filter_map(variable));
        names.extend(variable("HOME").and_then(|home| Some(Path::new(&home).file_name()?.to_str()?.into())));
        names.extend(account_name());
        let own_paths =
            [std::env::current_dir(), std::env::current_exe()].into_iter().flatten().map(Into::into);
        let values = std::env::vars_os().map(|(_, value)| value).chain(own_paths);
        Self::new(&names, &values.map(|value| value.to_string_lossy().into()).collect::<Vec<_>>())
    }

    fn new(names: &[String], values: &[String]) -> Result<Self> {
        let values = values.iter().flat_map(|value| value.split(':'));
        let is_telling = |value: &&str| value.len() >= SHORTEST_VALUE && !PUBLIC_PATHS.contains(value);
        let mut values: Vec<String> = values.filter(is_telling).map(Into::into).collect();
        values.sort_by_key(|value| Reverse(value.len()));
        // A host is often called by the first part of its name.
        let names = names.iter().flat_map(|name| [name, name.split('.').next().unwrap_or_default()]);
        let mut names: Vec<_> = names.filter(|name| name.len() > 1).collect();
        names.sort_by_key(|name| Reverse(name.len()));
        let pattern = |name: &str| {
            let edge = if name.len() < SHORTEST_NAME_INSIDE_WORDS { r"(\b|_)" } else { "" };
            Regex::new(&format!("(?i){edge}{}{edge}", regex::escape(name)))
        };
        let form = |(pattern, replacement)| Ok((Regex::new(pattern)?, replacement));
        Ok(Self {
            values,
            names: names.into_iter().map(pattern).collect::<Result<_, _>>()?,
            path: Regex::new(PATH)?,
            forms: FORMS.into_iter().map(form).collect::<Result<_>>()?,
        })
    }

    /// Scrubs a version. Only names are taken out, since a version can look like an address or an id.
    pub fn version(&self, text: &str) -> String {
        self.names.iter().fold(text.trim().into(), |text, name| name.replace_all(&text, "<name>").into())
    }

    /// Scrubs an error or a warning.
    pub fn message(&self, text: &str) -> String {
        // A directory becomes a word that still has a slash, so that what follows it goes too.
        let mut text = self.values.iter().fold(text.to_owned(), |text, value| {
            text.replace(value, if value.contains('/') { "/path" } else { "<value>" })
        });
        let hide = |path: &Captures<'_>| {
            PUBLIC_PATHS.into_iter().find(|&public| public == &path[0]).unwrap_or("<path>")
        };
        text = self.path.replace_all(&text, hide).into();
        for (form, replacement) in &self.forms {
            text = form.replace_all(&text, *replacement).into();
        }
        text = self.version(&text);
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE));
        text
    }
}

fn account_name() -> Option<String> {
    let (accounts, uid) = (std::fs::read_to_string("/etc/passwd").ok()?, endpoint::own_uid().to_string());
    let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
    account.split(':').next().map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn personal_data_goes_and_the_cause_stays() {
        let names = ["rocm", "node17.lab.example"].map(String::from);
        let values = ["/data/My Work:/bin", "s3cret-value", "1"].map(String::from);
        let scrubber = Scrubber::new(&names, &values).unwrap();
        for (text, expected) in [
            ("cannot load /data/My Work/lib/a.so: too short", "cannot load <path>: too short"),
            ("object 'build/a.so' (in ~/x), line 1", "object '<path>' (in <path>), line 1"),
            ("rocmtop of ROCM on Node17, or node17.lab.example", "rocmtop of <name> on <name>, or <name>"),
            ("bad s3cret-value in HIP_X=abc", "bad <value> in HIP_X=<value>"),
            ("GPU-1f2e3d4c5b6a7988 at 0x7f0012345000", "GPU-<id> at <id>"),
            ("123e4567-e89b-12d3-a456-426614174000, serial: PCB0-1", "<id>, serial: <id>"),
            ("me@site.example from 192.0.2.7", "<address> from <address>"),
        ] {
            assert_eq!(scrubber.message(text), expected);
        }
        for harmless in ["no access to /dev/kfd: it is missing", "run `sysctl kernel.yama.ptrace_scope=0`"] {
            assert_eq!(scrubber.message(harmless), harmless);
        }
        assert_eq!(scrubber.version("5.15.167.4-node17\n"), "5.15.167.4-<name>");
    }
}
