//! Telemetry from sysfs. Every file is optional.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rocmtop_protocol::GpuIndex;
use serde::{Deserialize, Serialize};

/// A GPU in the driver's topology.
pub struct Node {
    pub index: GpuIndex,
    pub gpu_id: u32,
    pub architecture: String,
    pci: Option<String>,
    render_minor: Option<u64>,
}

/// The GPUs that this user may see. A container may not read the nodes of other containers' GPUs, but they count.
pub fn topology() -> Vec<Node> {
    let (mut nodes, mut index) = (Vec::new(), 0);
    for number in 0..1024 {
        let read = |file: &str| {
            std::fs::read_to_string(format!("/sys/class/kfd/kfd/topology/nodes/{number}/{file}"))
        };
        let gpu_id = match read("gpu_id") {
            Ok(text) => text.trim().parse().ok(),
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            Err(_) => None,
        };
        let properties = read("properties").unwrap_or_default();
        let property = |name: &str| {
            properties
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
        };
        if let Some((gpu_id @ 1.., chip @ 1..)) = gpu_id.zip(property("gfx_target_version")) {
            nodes.push(Node {
                index,
                gpu_id,
                architecture: format!("gfx{}{:x}{:x}", chip / 10_000, chip / 100 % 100, chip % 100),
                // The driver numbers a card's partitions in the function bits.
                pci: (property("domain").zip(property("location_id"))).map(|(domain, at)| {
                    format!("{domain:04x}:{:02x}:{:02x}.0", at >> 8 & 0xff, at >> 3 & 0x1f)
                }),
                render_minor: property("drm_render_minor"),
            });
        }
        index += u32::from(gpu_id != Some(0));
    }
    nodes
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub index: GpuIndex,
    pub pci: Option<String>,
    pub architecture: String,
    pub name: Option<String>,
    /// The driver's own figure, which counts copies and waiting too.
    pub activity_percent: Option<f64>,
    pub memory_used_bytes: Option<f64>,
    pub memory_total_bytes: Option<f64>,
    pub power_watts: Option<f64>,
    pub power_cap_watts: Option<f64>,
    /// Of the hottest spot, where that is measured.
    pub celsius: Option<f64>,
    pub clock_hertz: Option<f64>,
    pub memory_clock_hertz: Option<f64>,
}

fn text(path: &Path) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(path: &Path) -> Option<f64> {
    text(path)?.parse::<i64>().ok().map(|value| value as f64)
}

/// From lines such as `1: 1700Mhz *`, where the star marks the present level.
fn starred_hertz(levels: &str) -> Option<f64> {
    let level = levels.lines().find(|line| line.trim_end().ends_with('*'))?.split_once(':')?.1.trim_start();
    Some(
        f64::from(level.split(|character: char| !character.is_ascii_digit()).next()?.parse::<u32>().ok()?)
            * 1e6,
    )
}

impl Device {
    pub fn read(node: &Node) -> Self {
        let (index, pci, architecture) = (node.index, node.pci.clone(), node.architecture.clone());
        let device = Self { index, pci, architecture, ..Self::default() };
        let by_render_node = node.render_minor.map(|minor| format!("/sys/class/drm/renderD{minor}/device"));
        // A partition's render node has no sensors, and the card's are shared.
        let by_address = node.pci.as_ref().map(|pci| format!("/sys/bus/pci/devices/{pci}"));
        let mut directories = by_render_node.into_iter().chain(by_address).map(PathBuf::from);
        match directories.find(|directory| text(&directory.join("mem_info_vram_total")).is_some()) {
            Some(directory) => device.with_readings(&directory),
            None => device,
        }
    }

    fn with_readings(mut self, directory: &Path) -> Self {
        self.name = text(&directory.join("product_name"));
        self.memory_used_bytes = number(&directory.join("mem_info_vram_used"));
        self.memory_total_bytes = number(&directory.join("mem_info_vram_total"));
        // Reading a sensor would wake it.
        if text(&directory.join("power/runtime_status")).is_some_and(|status| status == "suspended") {
            return self;
        }
        let monitors = std::fs::read_dir(directory.join("hwmon")).into_iter().flatten().flatten();
        let monitor = monitors.map(|entry| entry.path()).min();
        let sensor = |file: &str| number(&monitor.as_ref()?.join(file));
        let temperature = |label: &str| {
            let has_label = |place: &u32| {
                monitor
                    .as_ref()
                    .and_then(|monitor| text(&monitor.join(format!("temp{place}_label"))))
                    .is_some_and(|own| own == label)
            };
            sensor(&format!("temp{}_input", (1..=8).find(has_label)?))
        };
        let clock = |file: &str, levels: &str| {
            sensor(file).or_else(|| starred_hertz(&text(&directory.join(levels))?))
        };
        Self {
            activity_percent: number(&directory.join("gpu_busy_percent")),
            power_watts: sensor("power1_average").or_else(|| sensor("power1_input")).map(|micro| micro / 1e6),
            power_cap_watts: sensor("power1_cap").map(|micro| micro / 1e6),
            celsius: temperature("junction").or_else(|| sensor("temp1_input")).map(|milli| milli / 1e3),
            clock_hertz: clock("freq1_input", "pp_dpm_sclk"),
            memory_clock_hertz: clock("freq2_input", "pp_dpm_mclk"),
            ..self
        }
    }
}
