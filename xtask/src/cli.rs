//! The command line. The doc comments here are the text of `--help`.

use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};

use clap::{Parser, Subcommand, ValueEnum};

/// Benchmarks, fuzzing, tests on every ROCm release, and packaging for rocmtop.
#[derive(Debug, Parser, PartialEq)]
#[command(
    bin_name = "cargo xtask",
    after_help = "`cargo TASK` is short for `cargo xtask TASK`. The benchmarks print Markdown, and docs/performance.md \
                  explains their figures."
)]
pub enum Task {
    /// Run an example training loop under rocmtop
    ///
    /// It runs on this machine's AMD GPU if there is one, and otherwise on the virtual GPU.
    #[command(override_usage = "cargo xtask example [--build FILE | [OPTION]... [-- STEPS]]")]
    Example {
        /// Instead, only compile this HIP source for that GPU, with lines, into a program beside it
        #[arg(long, value_name = "FILE", conflicts_with_all = ["options", "steps"])]
        build: Option<std::path::PathBuf>,
        /// Options for rocmtop, such as `--summary json`
        #[arg(value_name = "OPTION", allow_hyphen_values = true, value_terminator = "--")]
        options: Vec<OsString>,
        /// How many training steps to run, after `--`
        #[arg(value_name = "STEPS")]
        steps: Vec<OsString>,
    },

    /// Run the end-to-end tests on every ROCm release that the test bed can install
    ///
    /// A test that needs a later release is listed as ignored, with the reason. The tests of exactness then run again
    /// in each of the virtual GPU's queue modes, unless some tests are named. Each release takes about ten minutes.
    Versions {
        /// Run only the queue modes: all four, or the one in the variable ROCMTOP_TEST_QUEUES
        #[arg(long)]
        queue_modes: bool,
        /// Releases (5.2.3, 5.7.1, 6.0.2, 6.1.0, 6.3.3, 6.4.3, newest), and parts of test names [default: all]
        #[arg(value_name = "RELEASE|FILTER", allow_hyphen_values = true)]
        words: Vec<String>,
    },

    /// Run other people's GPU software with no tool and under rocmtop, and compare the runs
    ///
    /// It installs about 16 GB under target/testbed, without root.
    RealSoftware {
        /// The programs to run [default: all]
        #[arg(
            value_name = "NAME",
            value_parser = ["rccl", "rocblas", "blas", "llama.cpp", "opencl", "openmp", "cupy", "jax", "triton", "tinygrad"]
        )]
        names: Vec<String>,
    },

    /// Fuzz the decoders with libFuzzer
    ///
    /// The corpus, and any input that fails, are kept in target/fuzz.
    Fuzzing {
        /// How long to fuzz. CUPTI's records then get a fifth as long
        #[arg(default_value_t = 300)]
        seconds: u32,
        /// Options for libFuzzer, such as `-seed=1`
        #[arg(value_name = "OPTION", allow_hyphen_values = true)]
        options: Vec<String>,
    },

    /// Build a release binary that runs on glibc 2.28, as on RHEL 8
    Portable,
    /// Record the run that `rocmtop --demo` plays, in tui/demo.rocmtop
    Demo,
    /// Make the README's animation and the manual's pictures from real runs, in docs/pictures
    Pictures {
        /// Draw every view at 80×24 and 160×45 into this directory instead
        #[arg(long, requires = "arguments")]
        into: Option<std::path::PathBuf>,
        /// rocmtop's arguments for that, such as the whole path of a recording
        #[arg(last = true, requires = "into")]
        arguments: Vec<String>,
    },

    /// Pack that binary as a wheel, a Debian package and a tarball, in target/dist
    ///
    /// Each holds the manual page and the completions for bash, zsh and fish.
    Dist(crate::dist::Options),

    /// Benchmark: what rocmtop costs a program, against no tool and beside other profilers
    Overhead {
        /// Measure only launches, graphs, longer kernels and standby, in about three minutes
        #[arg(long)]
        quick: bool,
        /// How many times the tools take turns
        #[arg(default_value = "9")]
        rounds: NonZeroUsize,
        /// A word in the names of the workloads to run [default: all], or another profiler, whose command is put
        /// before the program's
        #[arg(value_name = "WORKLOAD|NAME=COMMAND")]
        choices: Vec<String>,
    },

    /// Benchmark: what following memory adds to an allocation, and to a program with a million of them
    Allocating {
        /// How many times to run with and without rocmtop
        #[arg(default_value = "9")]
        rounds: NonZeroUsize,
    },

    /// Benchmark: how much longer a million launches take under `rocmtop capture`
    Capturing {
        /// How many times to run with and without the capture
        #[arg(default_value = "5")]
        rounds: NonZeroUsize,
    },

    /// Benchmark: what each finding's remedy gains, beside what was said to be at stake
    Remedies {
        /// How many times to run each program, wasteful and cured
        #[arg(default_value = "3")]
        rounds: NonZeroUsize,
    },

    /// Benchmark: the recorder's JSON scanner beside serde_json
    ///
    /// It needs the public traces in ../shared/traces.
    Scanning {
        /// The size to which each trace is repeated
        #[arg(default_value_t = 200)]
        megabytes: u64,
        /// How many times the readers take turns
        #[arg(default_value = "7")]
        rounds: NonZeroUsize,
    },

    #[command(flatten)]
    Optimized(OptimizedBenchmark),
}

// These benchmarks do part of the measured work in this process, so they need an optimized build of it.
#[derive(Debug, PartialEq, Subcommand)]
pub enum OptimizedBenchmark {
    /// Benchmark: how many events one core aggregates in a second
    Aggregating,

    /// Benchmark: put the probe into running programs and leave again, with a tenth of the viewers killed
    Attaching {
        /// How many times to attach
        #[arg(default_value = "1000")]
        times: NonZeroU64,
    },

    /// Benchmark: how time and memory grow with processes, files and kernel names
    Growth,

    /// Benchmark: how long a kernel takes to appear on the screen
    Latency,

    /// Benchmark: how quickly large traces are read, and how small recordings are
    ///
    /// The JSON files are made from the public traces in ../shared/traces, and are left out without those.
    Reading {
        /// The size of each JSON file
        #[arg(default_value_t = 2000)]
        megabytes: u64,
        /// How many times each file is read
        #[arg(default_value = "3")]
        rounds: NonZeroUsize,
    },

    /// Benchmark: the probe's memory over a long run, while viewers come and go
    Soak {
        /// How many million kernels to launch
        #[arg(default_value = "1000")]
        millions: NonZeroU64,
    },

    /// Benchmark: the viewer's CPU use, and how quickly its timeline answers a key
    Viewer {
        /// Run only this part
        #[arg(value_name = "PART")]
        only: Option<ViewerPart>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ViewerPart {
    /// CPU use with 10,000 kernel names
    Names,
    /// Keys on a timeline of ten million events
    Timeline,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parse(line: &str) -> Task {
        Task::try_parse_from(["xtask"].into_iter().chain(line.split(' '))).unwrap()
    }

    fn words<T: for<'a> From<&'a str>>(line: &str) -> Vec<T> {
        line.split_whitespace().map(T::from).collect()
    }

    #[test]
    fn the_examples_options_and_steps_are_told_apart() {
        for (line, options, steps) in [
            ("example", "", ""),
            ("example -- 50", "", "50"),
            ("example --summary json", "--summary json", ""),
            ("example --summary json -- 50", "--summary json", "50"),
        ] {
            let expected = Task::Example { build: None, options: words(options), steps: words(steps) };
            assert_eq!(parse(line), expected, "{line}");
        }
    }

    #[test]
    fn options_for_other_programs_pass_through() {
        assert_eq!(
            parse("fuzzing 5 -seed=1 -jobs=2"),
            Task::Fuzzing { seconds: 5, options: words("-seed=1 -jobs=2") }
        );
        assert_eq!(
            parse("versions 5.7.1 --nocapture api::"),
            Task::Versions { queue_modes: false, words: words("5.7.1 --nocapture api::") }
        );
        assert_eq!(
            parse("versions --queue-modes 5.7.1"),
            Task::Versions { queue_modes: true, words: words("5.7.1") }
        );
    }

    #[test]
    fn every_task_has_an_alias() {
        let aliases =
            std::fs::read_to_string(rocmtop_testbed::repository().join(".cargo/config.toml")).unwrap();
        for task in Task::command().get_subcommands() {
            assert!(
                aliases.contains(&format!("\n{0} = \"xtask {0}\"\n", task.get_name())),
                "{}",
                task.get_name()
            );
        }
    }

    #[test]
    fn the_help_lists_every_release() {
        let help = Task::command().find_subcommand_mut("versions").unwrap().render_long_help().to_string();
        for release in rocmtop_testbed::Runtime::VERSIONS {
            assert!(help.contains(release), "{release}");
        }
    }
}
