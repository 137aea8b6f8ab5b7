//! Loading and unloading code, which is when kernels have names.

use crate::capture;
use crate::ffi::hsa::{KernelFacts, SUCCESS, Status};
use crate::ffi::shielded_slow;
use crate::gpu::Backend;
use crate::gpu::symbols::{Symbol, registers};

fn symbol(backend: &Backend, KernelFacts { agent, object, name, descriptor, .. }: KernelFacts) -> Symbol {
    let device =
        agent.and_then(|agent| backend.devices.place_of(agent)).map(|place| &backend.devices.all()[place]);
    let architecture = device.and_then(|device| device.gpu.architecture.as_deref());
    let registers = descriptor.zip(architecture).and_then(|(descriptor, chip)| registers(&descriptor, chip));
    Symbol { object, name, registers }
}

hooks! { |backend, earlier|
    ["hsa_executable_freeze"] (executable: u64, options: usize) -> Status {
        let status = earlier(executable, options);
        if status == SUCCESS && capture::is_on() {
            shielded_slow(|| {
                let (hsa, kernels) = (&backend.hsa, backend.hsa.kernels(executable));
                capture::code::loaded(executable, hsa.file_of(executable), kernels, hsa.variables(executable))
            });
        }
        if status == SUCCESS && backend.is_timing() {
            shielded_slow(|| {
                let symbols = backend.hsa.kernels(executable).into_iter().map(|kernel| symbol(backend, kernel));
                backend.symbols.loaded(executable, symbols.collect());
            });
        }
        status
    }

    ["hsa_executable_destroy"] (executable: u64) -> Status {
        if capture::is_on() {
            shielded_slow(|| capture::code::unloaded(executable));
        }
        if backend.is_timing() {
            shielded_slow(|| backend.symbols.unloaded(executable));
        }
        earlier(executable)
    }
}
