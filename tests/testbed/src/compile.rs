//! Builds HIP and C++ sources for a runtime.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{made_once, repository, run};
use crate::{Runtime, conda, debian};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Output {
    Program,
    SharedLibrary,
    /// The output is device code alone, for programs that load it themselves.
    CodeObject,
}

/// One source file, and how to compile and link it.
#[derive(Debug, Hash)]
pub struct Build {
    source: PathBuf,
    output: Output,
    architecture: String,
    libraries: Vec<String>,
    flags: Vec<String>,
}

impl Build {
    /// `source` is relative to the repository. The architecture starts as the virtual GPU's default.
    pub fn new(source: &str, output: Output) -> Self {
        let source = repository().join(source);
        Self { source, output, architecture: "gfx90a".into(), libraries: Vec::new(), flags: Vec::new() }
    }

    /// Describes a program that uses HIP and ROCTx.
    pub fn hip_program(source: &str) -> Self {
        Self::new(source, Output::Program).link("amdhip64").link("roctx64")
    }

    pub fn architecture(mut self, architecture: &str) -> Self {
        self.architecture = architecture.into();
        self
    }

    pub fn link(mut self, library: &str) -> Self {
        self.libraries.push(format!("-l{library}"));
        self
    }

    pub fn define(mut self, definition: &str) -> Self {
        self.flags.push(format!("-D{definition}"));
        self
    }

    pub fn compressed(mut self) -> Self {
        self.flags.push("--offload-compress".into());
        self
    }

    /// Adds debug information, which maps instructions to source lines.
    pub fn with_lines(mut self) -> Self {
        self.flags.push("-g".into());
        self
    }

    /// Makes the debug information name sources by their paths within the repository.
    pub fn with_relative_paths(mut self) -> Self {
        self.flags.push(format!("-ffile-prefix-map={}/=", repository().display()));
        self.flags.push("-fdebug-compilation-dir=.".into());
        self
    }

    /// Returns the built file. It is rebuilt only when its source, a shared header or this module has changed.
    pub fn on(&self, runtime: &Runtime) -> Result<PathBuf> {
        let stem = self.source.file_stem().context("a source needs a name")?.display().to_string();
        let file = if self.output == Output::SharedLibrary { format!("lib{stem}.so") } else { stem.clone() };
        let name = format!("programs/{stem}-{}-{:08x}", runtime.name, hash(&(self, &runtime.prefix)) as u32);
        let directory = made_once(&name, &format!("{:x}", self.inputs_hash()?), |directory| {
            fs::create_dir_all(directory)?;
            if self.output == Output::CodeObject {
                let device_only = ["--cuda-device-only", "--no-gpu-bundle-output", "-o"];
                return run(self.compiler(runtime)?.args(device_only).arg(directory.join(&file))).map(drop);
            }
            let object = directory.join("object.o");
            run(self.compiler(runtime)?.arg("-o").arg(&object))?;
            run(self.linker(runtime, &object)?.arg("-o").arg(directory.join(&file))).map(drop)
        })?;
        Ok(directory.join(file))
    }

    fn inputs_hash(&self) -> Result<u64> {
        let mut texts = vec![fs::read(&self.source)?, include_bytes!("compile.rs").to_vec()];
        for directory in ["assets/examples", "tests/programs"] {
            for entry in fs::read_dir(repository().join(directory))? {
                let path = entry?.path();
                if path.extension().is_some_and(|extension| extension == "h") {
                    texts.push(fs::read(path)?);
                }
            }
        }
        Ok(hash(&texts))
    }

    fn compiler(&self, runtime: &Runtime) -> Result<Command> {
        let is_hip = self.source.extension().is_some_and(|extension| extension == "hip");
        let amd_clang = runtime.prefix.join("llvm/bin/clang++");
        let mut command = if !is_hip {
            Command::new("c++")
        } else if amd_clang.exists() {
            let mut command = Command::new(amd_clang);
            command.arg(format!("--rocm-path={}", runtime.prefix.display()));
            command
        } else {
            conda_clang()?
        };
        if is_hip {
            command.args(["-x", "hip"]).arg(format!("--offload-arch={}", self.architecture));
        }
        // conda-forge's runtime comes without HIP's headers.
        let has_headers = runtime.prefix.join("include/hip/hip_runtime.h").exists();
        let headers = match &*runtime.name {
            // The headers of 5.2 need the device libraries of that release, which the compiler lacks.
            "5.2.3" => Runtime::of_version("5.7.1")?.prefix,
            _ if has_headers => runtime.prefix.clone(),
            _ => debian::newest_prefix()?,
        };
        command
            .arg("-isystem")
            .arg(headers.join("include"))
            .arg("-I")
            .arg(repository().join("assets/examples"));
        // Older runtimes come without the header of ROCTx.
        command.arg("-idirafter").arg(debian::newest_prefix()?.join("include"));
        if is_hip && runtime.is_before(6, 0) {
            command.arg("-mcode-object-version=4");
        }
        command.args(["-std=c++17", "-O2", "-fPIC", "-Wall", "-D__HIP_PLATFORM_AMD__", "-c"]);
        command.args(&self.flags).arg(&self.source);
        Ok(command)
    }

    fn linker(&self, runtime: &Runtime, object: &Path) -> Result<Command> {
        let mut directories = vec![runtime.lib()];
        if !runtime.lib().join("libroctx64.so").exists() {
            directories.push(debian::newest_prefix()?.join("roctx"));
        }
        let mut command = Command::new("c++");
        // Libraries are named by path, because `-L` would link the runtime's C library with this machine's
        // start files.
        let find = |flag: &String| {
            let mut paths =
                directories.iter().map(|directory| directory.join(format!("lib{}.so", &flag[2..])));
            paths.find(|path| path.exists()).unwrap_or_else(|| flag.into())
        };
        command.arg(object).args(self.libraries.iter().map(find));
        command.args(["-pthread", "-ldl", "-Wl,--allow-shlib-undefined,--disable-new-dtags"]);
        command.args(directories.iter().map(|directory| format!("-Wl,-rpath,{}", directory.display())));
        if runtime.name == "5.2.3" {
            // This release lacks functions that only some of a program's modes call.
            command.arg("-Wl,--unresolved-symbols=ignore-in-object-files,--export-dynamic,-z,lazy");
        }
        if self.output == Output::SharedLibrary {
            command.arg("-shared");
        } else if let Some(loader) = runtime.own_loader() {
            command.arg(format!("-Wl,--dynamic-linker={}", loader.display()));
        }
        Ok(command)
    }
}

/// A stock clang has no ROCm to take its wrapper headers from, so they are named one by one.
fn conda_clang() -> Result<Command> {
    let prefix = conda::prefix()?;
    let mut command = Command::new(prefix.join("bin/clang++-19"));
    command.arg("-nogpuinc").arg("-isystem").arg(prefix.join("lib/clang/19/include/cuda_wrappers"));
    command.args(["-include", "__clang_hip_runtime_wrapper.h", "-fhip-new-launch-api"]);
    command.arg(format!("--rocm-device-lib-path={}", prefix.join("lib/amdgcn/bitcode").display()));
    Ok(command)
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
