//! ROCm 7.2 from Debian experimental, with the newer C library that it needs, and Debian's other programs.
//!
//! apt runs on a private state directory, so it needs no root and leaves the system's packages alone.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::{made_once, run};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const PACKAGES: [&str; 10] = [
    "babeltrace2",
    "libamdhip64-7",
    "libamdhip64-dev",
    "libamd-comgr3",
    "libhsa-runtime-dev",
    "librocprofiler-register-0-dev",
    "libroctx64-4",
    "libroctx-dev",
    "libc6",
    "libstdc++6",
];

const SERVICES: [&str; 6] =
    ["libnss-wrapper", "openmpi-bin", "openmpi-common", "openssh-client", "openssh-server", "prometheus"];

/// A ROCm prefix with `lib` and `include`. `roctx` holds the ROCTx library alone, for runtimes that lack it.
pub fn prefix() -> Result<PathBuf> {
    made_once("rocm-7.2", &PACKAGES.join(" "), |prefix| {
        eprintln!("Unpacking ROCm 7.2 from Debian experimental into {}", prefix.display());
        let state = prefix.join("apt");
        download(&state)?;
        extract(&state, &state.join("root"))?;
        // HIP opens its compiler library from `$ORIGIN/../lib`.
        fs::rename(state.join("root/usr/lib/x86_64-linux-gnu"), prefix.join("lib"))?;
        fs::rename(state.join("root/usr/include"), prefix.join("include"))?;
        fs::rename(state.join("root/usr/bin/babeltrace2"), prefix.join("babeltrace2"))?;
        fs::create_dir(prefix.join("roctx"))?;
        for name in ["libroctx64.so", "libroctx64.so.4"] {
            symlink(Path::new("../lib").join(name), prefix.join("roctx").join(name))?;
        }
        Ok(fs::remove_dir_all(state)?)
    })
}

/// The ROCm of another suite, with that suite's C library. It must have `version` of HIP's `library`.
pub fn older_prefix(suite: &str, library: &str, version: &str) -> Result<PathBuf> {
    made_once(&format!("rocm-{version}"), suite, |prefix| {
        eprintln!("Unpacking ROCm {version} from Debian {suite} into {}", prefix.display());
        let state = prefix.join("apt");
        let apt = private_apt(&state, &[suite])?;
        let packages = [library, "libamdhip64-dev", "libhsa-runtime-dev", "libc6", "libstdc++6"];
        let libraries =
            libraries_in(&run(apt(&["--simulate", "--no-install-recommends", "install"]).args(packages))?);
        let wanted = format!("{library}={version}");
        ensure!(
            libraries.iter().any(|each| each.starts_with(&wanted)),
            "Debian {suite} no longer offers ROCm {version}"
        );
        run(apt(&["download"]).args(libraries))?;
        extract(&state, &state.join("root"))?;
        fs::rename(state.join("root/usr/lib/x86_64-linux-gnu"), prefix.join("lib"))?;
        fs::rename(state.join("root/usr/include"), prefix.join("include"))?;
        Ok(fs::remove_dir_all(&state)?)
    })
}

/// Debian 12's Open MPI, OpenSSH server and Prometheus, unpacked with the libraries that they need. The C and C++
/// libraries are the system's.
pub fn services() -> Result<PathBuf> {
    made_once("services", &SERVICES.join(" "), |root| {
        eprintln!("Unpacking Open MPI, sshd and Prometheus from Debian 12 into {}", root.display());
        let state = root.join("apt");
        let apt = private_apt(&state, &["bookworm"])?;
        let plan = run(apt(&["--simulate", "--no-install-recommends", "install"]).args(SERVICES))?;
        let is_systems = |library: &str| {
            ["libc6=", "libgcc", "libstdc++", "libjs"].iter().any(|start| library.starts_with(start))
        };
        let libraries = libraries_in(&plan).into_iter().filter(|library| !is_systems(library));
        run(apt(&["download"]).args(SERVICES).args(libraries))?;
        extract(&state, root)?;
        Ok(fs::remove_dir_all(&state)?)
    })
}

/// Debian sid's ggml for HIP, unpacked with rocBLAS and every other library that it needs.
pub fn ggml() -> Result<PathBuf> {
    const WANTED: [&str; 2] = ["libggml0", "libggml0-backend-hip"];
    made_once("ggml", &WANTED.join(" "), |root| {
        eprintln!("Unpacking ggml and rocBLAS from Debian sid into {}", root.display());
        let state = root.join("apt");
        let apt = private_apt(&state, &["sid"])?;
        let plan = run(apt(&["--simulate", "--no-install-recommends", "install"]).args(WANTED))?;
        run(apt(&["download"]).args(libraries_in(&plan)))?;
        extract(&state, root)?;
        Ok(fs::remove_dir_all(&state)?)
    })
}

fn extract(state: &Path, root: &Path) -> Result<()> {
    for package in fs::read_dir(state.join("packages"))? {
        run(Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(root))?;
    }
    Ok(())
}

fn mirror() -> Result<String> {
    if let Ok(mirror) = std::env::var("DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let sources =
        run(Command::new("apt-get").args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]))?;
    let mirror = sources.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
    mirror.map(str::to_owned).context("apt knows no Debian mirror; set DEBIAN_MIRROR to the URL of one")
}

/// Makes commands for an apt that has read these suites' lists, and downloads into `state`.
fn private_apt<'a>(state: &'a Path, suites: &[&str]) -> Result<impl Fn(&[&str]) -> Command + use<'a>> {
    ensure!(Path::new(KEYRING).exists(), "{KEYRING} is missing; install debian-archive-keyring");
    for directory in ["lists/partial", "cache/archives/partial", "packages"] {
        fs::create_dir_all(state.join(directory))?;
    }
    let mirror = mirror()?;
    let sources = suites.iter().map(|suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"));
    fs::write(state.join("sources.list"), sources.collect::<String>())?;
    fs::write(state.join("status"), "")?;
    let at = state.display();
    let settings = format!(
        r#"#clear APT::Update::Post-Invoke-Success;
           #clear APT::Update::Post-Invoke;
           Dir::State::Lists "{at}/lists"; Dir::State::status "{at}/status"; Dir::Cache "{at}/cache";
           Dir::Etc::SourceList "{at}/sources.list"; Dir::Etc::SourceParts "{at}/none";
           Acquire::Check-Valid-Until "false"; Acquire::Languages "none"; Acquire::Retries "3";"#
    );
    fs::write(
        state.join("apt.conf"),
        settings.lines().map(|line| format!("{}\n", line.trim())).collect::<String>(),
    )?;
    let apt = move |arguments: &[&str]| {
        let mut command = Command::new("apt-get");
        command.current_dir(state.join("packages")).arg("-c").arg(state.join("apt.conf")).args(arguments);
        command
    };

    run(&mut apt(&["update"]))?;
    Ok(apt)
}

fn download(state: &Path) -> Result<()> {
    let apt = private_apt(state, &["experimental", "sid"])?;
    let plan =
        run(apt(&["--simulate", "-t", "experimental", "--no-install-recommends", "install"]).args(PACKAGES))?;
    let libraries = libraries_in(&plan);
    ensure!(
        libraries.iter().any(|library| library.starts_with("libamdhip64-7=7.2.")),
        "Debian no longer offers ROCm 7.2; set DEBIAN_MIRROR to a snapshot that does"
    );
    run(apt(&["download"]).args(libraries)).map(drop)
}

/// `name=version` for each library in the output of a simulated install.
fn libraries_in(plan: &str) -> Vec<String> {
    let library = |line: &str| {
        let mut words = line.strip_prefix("Inst ")?.split(' ');
        let (name, version) = (words.next()?, words.next()?.strip_prefix('(')?);
        ["lib", "zlib", "babeltrace2"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            .then(|| format!("{name}={version}"))
    };
    plan.lines().filter_map(library).collect()
}
