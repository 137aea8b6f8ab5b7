//! Why nothing arrives, and what to do about it.

use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::Endianness;
use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use rocmtop_protocol::{endpoint, process};

use crate::launch::probe::{FILE_NAME, INJECTIONS};
use crate::procfs;

pub const HOW_TO_START: &str = "Start a program with `rocmtop -- PROGRAM` or `rocmtop --headless -- PROGRAM`, or run \
                                `eval \"$(rocmtop env)\"` in its shell first";

/// Why no program here can use a GPU, if none can.
pub fn driver_problem() -> Option<String> {
    let error = OpenOptions::new().read(true).write(true).open("/dev/kfd").err()?;
    let remedy = match error.kind() {
        ErrorKind::NotFound if Path::new("/dev/nvidiactl").exists() => return None,
        ErrorKind::NotFound => {
            "it is missing; load the amdgpu driver, or give the container --device /dev/kfd --device /dev/dri"
        }
        _ => "it cannot be opened; join the group that owns it, usually `render`, and log in again",
    };
    Some(format!("no access to /dev/kfd: {remedy}"))
}

/// Why the probe will not get into the GPU's user when this command runs, if it will not.
pub fn obstacle(command: &[OsString]) -> Option<String> {
    container_obstacle(command).or_else(|| executable_obstacle(&find_in_path(command.first()?)?))
}

fn container_obstacle(command: &[OsString]) -> Option<String> {
    let named = |word: &OsString, names: &[&str]| {
        Path::new(word).file_name().is_some_and(|name| names.iter().any(|&each| name == each))
    };
    let command = if named(command.first()?, &["sudo"]) { &command[1..] } else { command };
    let (engine, arguments) = command.split_first()?;
    let enters = named(engine, &["docker", "podman", "nerdctl"])
        && arguments.iter().any(|word| word == "run" || word == "exec");
    enters.then(|| {
        format!(
            "the probe stays outside the container that {} starts. Run `rocmtop env --dir DIR --plain > probe.env`, \
             add `-v DIR:DIR --env-file probe.env` to the command, and watch with `rocmtop --attach DIR`",
            engine.display()
        )
    })
}

fn find_in_path(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}

fn executable_obstacle(path: &Path) -> Option<String> {
    let (metadata, name) = (path.metadata().ok()?, path.display());
    let sets_user = metadata.mode() & 0o4000 != 0 && metadata.uid() != endpoint::own_uid();
    let sets_group = metadata.mode() & 0o2000 != 0 && metadata.gid() != rustix::process::getegid().as_raw();
    if sets_user || sets_group {
        return Some(format!(
            "{name} is a setuid or setgid program, so the system ignores LD_PRELOAD for it. Run rocmtop as the \
             program's owner (`sudo rocmtop -- …`, not `rocmtop -- sudo …`)"
        ));
    }
    is_static(path)?.then(|| {
        format!(
            "{name} is statically linked, so the probe cannot be loaded into it, only into what it \
                 starts. Link it dynamically"
        )
    })
}

fn is_static(path: &Path) -> Option<bool> {
    let mut start = Vec::new();
    File::open(path).ok()?.take(64 << 10).read_to_end(&mut start).ok()?;
    let header = FileHeader64::<Endianness>::parse(&*start).ok()?;
    let endian = header.endian().ok()?;
    let has_loader = header
        .program_headers(endian, &*start)
        .ok()?
        .iter()
        .any(|segment| segment.p_type(endian) == PT_INTERP);
    // The loader itself has none, and honours LD_PRELOAD.
    Some(!has_loader && !path.file_name()?.as_encoded_bytes().starts_with(b"ld-"))
}

fn with_driver_problem(reason: String) -> String {
    driver_problem().map_or(reason.clone(), |problem| format!("{reason}. Also, there is {problem}"))
}

/// Why a program that has ended never reported.
pub fn after_exit() -> String {
    let [variable, _] = INJECTIONS;
    let tool =
        std::env::var_os(variable).filter(|tool| !tool.is_empty() && !Path::new(tool).ends_with(FILE_NAME));
    if let Some(tool) = tool {
        return format!(
            "nothing was reported. {variable} names another tool, {}, which keeps the probe out of CUDA programs; unset it",
            tool.display()
        );
    }
    with_driver_problem(
        "no GPU runtime was started by the program or its children, so there is nothing to show".into(),
    )
}

pub enum Silence {
    /// The probe is in, and may yet report.
    ForNow(String),
    ForGood(String),
}

/// Why a running process and its descendants do not report.
pub fn of_process(pid: u32) -> Silence {
    let (home, family) = (procfs::directory(pid), procfs::family(pid));
    let any_has = |name: &str| family.iter().any(|&member| procfs::has_loaded(member, name).unwrap_or(false));
    if !home.exists() {
        return Silence::ForGood(format!("there is no process {pid}"));
    }
    if any_has(FILE_NAME) {
        return Silence::ForNow(
            match (any_has("libhsa-runtime64") || any_has("libcuda.so"), driver_problem()) {
                (true, Some(problem)) => {
                    format!("the GPU runtime is loaded but has not started, and there is {problem}")
                }
                (true, None) => {
                    "the GPU runtime is loaded but has not started yet; it starts with the first call to it"
                        .into()
                }
                (false, _) => with_driver_problem("no GPU runtime is loaded yet".into()),
            },
        );
    }
    if procfs::has_loaded(pid, FILE_NAME).is_err() {
        return Silence::ForGood(format!(
            "process {pid} belongs to another user; run rocmtop as that user or as root"
        ));
    }
    let command = process::command_line(&home);
    let words: Vec<OsString> = command.split(' ').map(Into::into).collect();
    let obstacle =
        container_obstacle(&words).or_else(|| executable_obstacle(&home.join("exe").read_link().ok()?));
    Silence::ForGood(obstacle.unwrap_or_else(|| {
        format!("process {pid} ({command}) was started without the probe, which cannot be added later. {HOW_TO_START}")
    }))
}
