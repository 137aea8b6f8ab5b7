//! A device's sensors, under the names that metrics and recordings give them.

use super::Device;

pub struct Sensor {
    pub name: &'static str,
    pub unit: &'static str,
    pub help: &'static str,
    pub read: fn(&Device) -> Option<f64>,
}

const fn sensor(
    name: &'static str,
    unit: &'static str,
    help: &'static str,
    read: fn(&Device) -> Option<f64>,
) -> Sensor {
    Sensor { name, unit, help, read }
}

pub const SENSORS: [Sensor; 7] = [
    sensor("memory_used_bytes", "B", "Device memory in use, by any process.", |device| {
        device.memory_used_bytes
    }),
    sensor("memory_size_bytes", "B", "Device memory.", |device| device.memory_total_bytes),
    sensor("power_watts", "W", "Power drawn.", |device| device.power_watts),
    sensor("temperature_celsius", "°C", "Temperature of the hottest spot, or else of the edge.", |device| {
        device.celsius
    }),
    sensor("clock_hertz", "Hz", "The shader clock.", |device| device.clock_hertz),
    sensor("memory_clock_hertz", "Hz", "The memory clock.", |device| device.memory_clock_hertz),
    sensor("power_limit_watts", "W", "The most power that it may draw.", |device| device.power_cap_watts),
];
