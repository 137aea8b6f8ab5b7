//! The command line. These types only parse, and convert to the plain options of the layers below.
//!
//! The doc comment of a field or a variant here is its text in `--help-all`, in a subcommand's `--help` and in the
//! manual page.

mod arguments;
mod help;
mod mistakes;
mod pids;
mod probe;
mod rpt;
mod screen;
mod sdk;
mod selection;
pub mod subcommands;
mod values;

pub use self::arguments::Cli;
pub use self::sdk::parse_trace_counters;
