//! The variables through which the launcher configures a probe.

use std::fmt;
use std::str::FromStr;

/// The directory for sockets.
pub const SOCKET_DIR: &str = "ROCMTOP_SOCKET_DIR";
/// The socket of the `rocmtop` that launched this process.
pub const LAUNCHER: &str = "ROCMTOP_LAUNCHER";
/// Which APIs to time, as [`Apis`] spells it.
pub const API: &str = "ROCMTOP_API";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Apis {
    pub hip: bool,
    pub hsa: bool,
}

impl Default for Apis {
    fn default() -> Self {
        Self { hip: true, hsa: false }
    }
}

impl FromStr for Apis {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut apis = Self { hip: false, hsa: false };
        for word in list.split(',') {
            match word.trim().to_ascii_lowercase().as_str() {
                "hip" => apis.hip = true,
                "hsa" => apis.hsa = true,
                "none" => {}
                _ => return Err(format!("{word:?} is no API; use hip, hsa, hip,hsa or none")),
            }
        }
        Ok(apis)
    }
}

impl fmt::Display for Apis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match (self.hip, self.hsa) {
            (true, true) => "hip,hsa",
            (true, false) => "hip",
            (false, true) => "hsa",
            (false, false) => "none",
        })
    }
}
