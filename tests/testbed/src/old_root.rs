//! A root directory whose only C library is an old glibc, and programs that run in it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::{made_once, run};
use crate::{Build, Runtime, conda, debian};

/// The arguments are the root, the directories to share with it, `--`, and the command.
const ENTER: &str = r#"
root=$1; shift
while [ "$1" != -- ]; do /bin/mkdir -p "$root$1"; /bin/mount --rbind "$1" "$root$1"; shift; done; shift
exec /usr/sbin/chroot "$root" "$@"
"#;

/// It holds conda-forge's copy of glibc, libgcc_s and `getconf`, and no shell.
pub struct OldRoot {
    directory: PathBuf,
    shared: Vec<PathBuf>,
}

impl OldRoot {
    /// Fills the new `directory` with glibc 2.`minor`. The `shared` directories keep their paths inside it.
    pub fn create(directory: &Path, minor: u32, shared: &[&Path]) -> Result<Self> {
        let prefix = compiler_prefix(minor)?;
        let sysroot = prefix.join("x86_64-conda-linux-gnu/sysroot");
        for name in ["bin", "tmp"] {
            fs::create_dir_all(directory.join(name))?;
        }
        run(Command::new("cp").arg("--archive").arg(sysroot.join("lib64")).arg(directory))?;
        fs::copy(prefix.join("lib/libgcc_s.so.1"), directory.join("lib64/libgcc_s.so.1"))?;
        fs::copy(sysroot.join("usr/bin/getconf"), directory.join("bin/getconf"))?;

        let system = ["/dev", "/proc", "/sys"].map(Path::new);
        let shared = system.iter().chain(shared).map(PathBuf::from).collect();
        let root = Self { directory: directory.into(), shared };
        let release = run(root.command("/bin/getconf").arg("GNU_LIBC_VERSION"))
            .context("cannot enter a root directory; run this as root, or allow user namespaces")?;
        ensure!(release.trim() == format!("glibc 2.{minor}"), "the root has {release}");
        Ok(root)
    }

    /// Returns a command that runs `program` in the root, with no variables but those that the caller then sets.
    ///
    /// The mounts are in a namespace of the command's own, so they end with it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/usr/bin/unshare");
        if fs::metadata("/proc/self").is_ok_and(|process| process.uid() != 0) {
            command.arg("--map-root-user");
        }
        command.env_clear().args(["--mount", "/bin/sh", "-ec", ENTER, "sh"]);
        command.arg(&self.directory).args(&self.shared).arg("--").arg(program);
        command
    }

    /// Builds a HIP program that needs no later glibc than the root's. So must `runtime`, as conda-forge's do.
    ///
    /// Returns the program, and the directories of libraries that the root must share for it.
    pub fn hip_program(source: &str, runtime: &Runtime, minor: u32) -> Result<(PathBuf, [PathBuf; 2])> {
        // From glibc 2.38 on, the headers inline `atoi` as a call of a function that is as new.
        let usual = Build::hip_program(source).define("__NO_INLINE__").on(runtime)?;
        let newest = debian::newest_prefix()?;
        let name = usual.file_name().context("a program needs a name")?;
        let home = format!("programs/{}-{}-glibc-2.{minor}", name.display(), runtime.name);
        let directory = made_once(&home, &format!("{:?}", usual.metadata()?.modified()?), |directory| {
            fs::create_dir_all(directory)?;
            let mut linker = Command::new(conda::old_glibc_compiler(minor)?);
            linker.arg(usual.with_file_name("object.o")).arg("-o").arg(directory.join(name));
            linker.args(["libamdhip64.so", "libstdc++.so.6"].map(|library| runtime.lib().join(library)));
            linker.arg(newest.join("roctx/libroctx64.so")).args(["-pthread", "-shared-libgcc"]);
            linker.arg("-Wl,--allow-shlib-undefined,--disable-new-dtags");
            for libraries in [runtime.lib(), newest.join("roctx")] {
                linker.arg(format!("-Wl,-rpath,{}", libraries.display()));
            }
            run(&mut linker).map(drop)
        })?;
        Ok((directory.join(name), [runtime.prefix.clone(), newest]))
    }
}

fn compiler_prefix(minor: u32) -> Result<PathBuf> {
    let compiler = conda::old_glibc_compiler(minor)?;
    Ok(compiler.ancestors().nth(2).context("the compiler has no prefix")?.into())
}
