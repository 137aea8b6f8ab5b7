//! Has a C++ compiler check the bindings against AMD's own headers.

use std::ffi::{c_char, c_void};
use std::process::Command;

use rocmtop_testbed::{Runtime, run};

use super::bindings;

const PRELUDE: &str = "
    #include <cassert>
    #include <cstddef>
    #include <cstdint>
    #include <type_traits>
    #include <hip/hip_runtime_api.h>
    // A template in hip_ext.h calls this, which only HIP's own compiler declares.
    template <size_t N, class... T> void pArgs(T...);
    #include <hip/hip_ext.h>
";

/// A Rust type that stands for a C type.
pub trait CType {
    fn spelling() -> String;
}

macro_rules! c_types {
    ($($type:ty = $spelling:literal,)*) => {$(
        impl CType for $type {
            fn spelling() -> String {
                $spelling.into()
            }
        }
    )*};
}

c_types! {
    c_void = "void",
    c_char = "char",
    u8 = "unsigned char",
    u16 = "unsigned short",
    i32 = "int",
    u32 = "unsigned int",
    u64 = "unsigned long long",
    usize = "size_t",
    f32 = "float",
    bindings::hipStreamCallback_t = "std::add_pointer_t<void(hipStream_t, hipError_t, void *)>",
}

impl<T: CType> CType for *mut T {
    fn spelling() -> String {
        format!("{} *", T::spelling())
    }
}

impl<T: CType> CType for *const T {
    fn spelling() -> String {
        format!("{} const *", T::spelling())
    }
}

/// The statements of a C++ program that compiles and succeeds only if the headers agree with our
/// declarations.
#[derive(Default)]
pub struct Checks(Vec<String>);

impl Checks {
    fn assert(&mut self, condition: String) {
        self.0.push(format!("static_assert({condition});"));
    }

    pub fn layout<T: CType>(&mut self) {
        let name = T::spelling();
        self.assert(format!(
            "sizeof({name}) == {} && alignof({name}) == {}",
            size_of::<T>(),
            align_of::<T>()
        ));
    }

    pub fn constant<T: CType>(&mut self, name: &str, value: usize) {
        self.assert(format!("std::is_same_v<decltype({name}), {}> && {name} == {value}", T::spelling()));
    }

    pub fn field<Structure: CType, Field: CType>(&mut self, field: &str, offset: usize) {
        let structure = Structure::spelling();
        self.assert(format!("offsetof({structure}, {field}) == {offset}"));
        self.assert(format!("std::is_same_v<decltype({structure}{{}}.{field}), {}>", Field::spelling()));
    }

    /// C++ lets a function be converted only to a pointer of exactly its type. Inside `sizeof`, nothing is
    /// linked.
    pub fn function(&mut self, name: &str, result: String, parameters: &[String]) {
        self.assert(format!("sizeof(static_cast<{result} (*)({})>({name})) > 0", parameters.join(", ")));
    }

    /// A macro that casts a number to a pointer is not a constant expression, so it is compared at run time.
    fn pointer_macro(&mut self, name: &str, value: *mut c_void) {
        self.0.push(format!("assert((uintptr_t){name} == {});", value.addr()));
    }

    fn run(&self) -> anyhow::Result<()> {
        let directory = tempfile::tempdir()?;
        let source = directory.path().join("checks.cpp");
        let program = directory.path().join("checks");
        std::fs::write(&source, format!("{PRELUDE}int main() {{\n{}\n}}\n", self.0.join("\n")))?;
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-w", "-D__HIP_PLATFORM_AMD__", "-I"]);
        run(compiler.arg(Runtime::newest()?.prefix.join("include")).arg(source).arg("-o").arg(&program))?;
        run(&mut Command::new(program))?;
        Ok(())
    }
}

#[test]
fn functions_structures_and_constants_match_the_headers() {
    let mut checks = Checks::default();
    bindings::check_enumerations(&mut checks);
    bindings::check_structures(&mut checks);
    bindings::check_functions(&mut checks);
    checks.pointer_macro("HIP_LAUNCH_PARAM_BUFFER_POINTER", bindings::HIP_LAUNCH_PARAM_BUFFER_POINTER);
    checks.pointer_macro("HIP_LAUNCH_PARAM_BUFFER_SIZE", bindings::HIP_LAUNCH_PARAM_BUFFER_SIZE);
    checks.pointer_macro("HIP_LAUNCH_PARAM_END", bindings::HIP_LAUNCH_PARAM_END);
    checks.run().unwrap();
}

#[test]
fn a_wrong_function_constant_or_field_is_refused() {
    let mut wrong = Checks::default();
    wrong.function("hipSetDevice", "hipError_t".into(), &[u64::spelling()]);
    wrong.constant::<bindings::hipMemcpyKind>("hipMemcpyHostToDevice", 2);
    wrong.field::<bindings::hipMemLocation, i32>("id", 0);
    let errors = format!("{:#}", wrong.run().unwrap_err());
    assert!(errors.contains("static_cast"), "{errors}");
    assert_eq!(errors.matches("error: static assertion failed").count(), 2, "{errors}");
}
