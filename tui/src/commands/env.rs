//! `rocmtop env`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use rocmtop_protocol::endpoint;

use crate::cli::Cli;
use crate::launch::probe;
use crate::output;

pub fn run(cli: &Cli, directory: Option<&Path>, plain: bool) -> Result<u8> {
    let library = directory.map_or_else(probe::unpack, probe::unpack_into)?;
    let socket_dir = endpoint::socket_dir(cli.socket_dir.as_deref().or(directory))
        .context("choose another --socket-dir")?;
    // This machine's own preloads would not be found in a container.
    let inherited = |name: &str| std::env::var_os(name).filter(|_| directory.is_none());
    let mut text = Vec::new();
    for (name, value) in probe::variables(&library, &socket_dir, cli, inherited) {
        let (name, value) = (name.as_bytes(), value.as_bytes());
        let quoted = value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&b"'\\''"[..]);
        text.extend(if plain {
            [name, b"=", value, b"\n"].concat()
        } else {
            [b"export ", name, b"='", &quoted, b"'\n"].concat()
        });
    }
    output::print(&text).map(|()| 0)
}
