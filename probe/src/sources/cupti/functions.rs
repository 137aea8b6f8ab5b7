//! Knows the runtime's and the driver's functions by CUPTI's numbers for them.

use foldhash::HashMap;
use rocmtop_protocol::{Id, Role};

use super::bindings::api::Api;
use crate::core::functions::define_next;
use crate::core::options::OPTIONS;

pub const DOMAIN: &str = "cuda";
/// Neither API has this many functions.
const MAX_NUMBER: u32 = 2048;

/// Frameworks call these several times for each launch. Each takes less time than its record would.
const TRIVIAL: [&str; 20] = [
    "cudaGetErrorString",
    "cudaStreamIsCapturing",
    "cuCtxGetLimit",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDriverGetVersion",
    "cuGetErrorString",
    "cuKernelGetAttribute",
    "cudaGetDevice",
    "cudaGetLastError",
    "cudaPeekAtLastError",
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxPopCurrent",
    "cuCtxPushCurrent",
    "cuDevicePrimaryCtxGetState",
    "cuGetProcAddress",
    "cuKernelGetName",
    "__cudaPopCallConfiguration",
    "__cudaPushCallConfiguration",
];

pub struct CudaFunction {
    name: String,
    /// This is false if the function is filtered out.
    is_kept: bool,
    /// The function launches a kernel or a copy.
    pub enqueues_work: bool,
    /// A function that is kept gets its id at its first call.
    pub id: Option<Id>,
}

impl CudaFunction {
    fn new(name: String) -> Self {
        let filter = &OPTIONS.filters.hip;
        let is_kept = filter.keeps(&name) && (filter.keep.is_some() || !TRIVIAL.contains(&name.as_str()));
        let enqueues_work = matches!(Role::of(DOMAIN, &name), Role::Launch | Role::Transfer);
        Self { name, is_kept, enqueues_work, id: None }
    }
}

#[derive(Default)]
pub struct CudaFunctions {
    by_number: HashMap<(Api, u32), CudaFunction>,
    /// The versions of a function have different numbers, and share a name and an id.
    ids: HashMap<String, Id>,
}

/// CUPTI tells the versions of a function apart, as in `cudaLaunchKernel_v7000` and `cuMemAlloc_v2`.
fn without_versions(name: &str) -> String {
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    name.split('_').filter(|part| !is_version(part)).collect::<Vec<_>>().join("_")
}

impl CudaFunctions {
    pub fn new(name_of: impl Fn(Api, u32) -> Option<String>) -> Self {
        let mut functions = Self::default();
        for number in 1..MAX_NUMBER {
            for api in [Api::Runtime, Api::Driver] {
                if let Some(name) = name_of(api, number) {
                    functions.by_number.insert((api, number), CudaFunction::new(without_versions(&name)));
                }
            }
        }
        functions
    }

    /// Lists the functions that need no record. A launch always needs one, since only that says where its kernel came
    /// from.
    pub fn unwanted(&self) -> impl Iterator<Item = (Api, u32)> {
        let unwanted =
            self.by_number.iter().filter(|(_, function)| !function.is_kept && !function.enqueues_work);
        unwanted.map(|(&key, _)| key)
    }

    pub fn all(&self) -> impl Iterator<Item = (Api, u32)> {
        self.by_number.keys().copied()
    }

    /// Lists the number and the name of each function of the driver.
    pub fn of_driver(&self) -> impl Iterator<Item = (u32, &str)> {
        let of_driver = self.by_number.iter().filter(|((api, _), _)| *api == Api::Driver);
        of_driver.map(|(&(_, number), function)| (number, function.name.as_str()))
    }

    /// Returns a function that has been called, and defines it on first use.
    pub fn get(&mut self, api: Api, number: u32) -> &CudaFunction {
        let unnamed = || CudaFunction::new(format!("<{} function {number}>", api.name()));
        let function = self.by_number.entry((api, number)).or_insert_with(unnamed);
        if function.is_kept && function.id.is_none() {
            let id =
                self.ids.entry(function.name.clone()).or_insert_with_key(|name| define_next(DOMAIN, name));
            function.id = Some(*id);
        }
        function
    }
}
