//! Names frames for people, and tells the user's own code from that of libraries.

use std::sync::Arc;

use rocmtop_protocol::{Frame, FrameKind, Input};
use serde::{Serialize, Serializer};

use super::text::{kernel_name, short_name};

/// Code under a directory with one of these in its path was installed or generated, and not written by the user.
const INSTALLED: [&str; 9] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "/lib64/python3",
    "/torchinductor_",
    "/opt/rocm",
    "/usr/local/cuda",
    "/include/c++/",
    "/include/hip/",
];
const LONGEST_WHOLE_NAME: usize = 100;
const SYSTEM_DIRECTORIES: [&str; 3] = ["/lib", "/usr/lib", "/usr/include/"];
/// The names of runtimes and vendors' libraries start like this, wherever they are installed.
const RUNTIMES: [&str; 23] = [
    "ld-linux",
    "libamd",
    "libc.",
    "libc10",
    "libcublas",
    "libcuda",
    "libcudnn",
    "libcupti",
    "libffi",
    "libgcc",
    "libgfortran",
    "libgomp",
    "libhip",
    "libhsa",
    "libm.",
    "libMIOpen",
    "libnccl",
    "libomp",
    "libpthread",
    "librccl",
    "libroc",
    "libstdc++",
    "libtorch",
];
/// A compiler puts functions whose names start like this into the user's own executable.
const GENERATED: [&str; 5] = ["_start", "__", "std::", "cudaLaunchKernel", "libcudart_static"];
const STUB: &str = "__device_stub__";

/// Returns a native function's name as its author wrote it, without its parameters.
pub fn function_name(symbol: &str) -> String {
    // Compilers name the copies of a function that they split or specialize `NAME.cold` or `NAME.isra.0`.
    let symbol = symbol.split_once('.').map_or(symbol, |(name, _)| name);
    match symbol.strip_prefix("__").and_then(|name| name.split_once("_MOD_")) {
        Some((fortran_module, procedure)) => format!("{fortran_module}::{procedure}"),
        None => match short_name(&kernel_name(symbol)) {
            long if long.len() > LONGEST_WHOLE_NAME => without_brackets(&long),
            name => name,
        },
    }
}

/// Leaves out what is inside a name's brackets, which is templates' arguments and parameters.
fn without_brackets(name: &str) -> String {
    let mut depth = 0_usize;
    let mut short = String::new();
    for character in name.chars() {
        depth = depth.saturating_sub(">)".contains(character).into());
        if depth == 0 {
            short.push(character);
        }
        depth += usize::from("<(".contains(character));
    }
    short
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_installed(path: &str) -> bool {
    INSTALLED.iter().any(|part| path.contains(part))
        || SYSTEM_DIRECTORIES.iter().any(|start| path.starts_with(start))
}

/// Whether a frame is in the user's script, program or model. A model counts even if a package brought it.
pub fn is_own(frame: &Frame) -> bool {
    let function = frame.function.as_deref().unwrap_or_default();
    let file = frame.file.as_deref();
    match frame.kind {
        FrameKind::Python => file.is_some_and(|file| {
            // PyTorch's traces give paths from the package's directory on.
            let is_torch = file.contains("-packages/torch/") || file.starts_with("torch/");
            let is_model = function == "forward" || function.ends_with(".forward");
            !file.starts_with('<') && !is_torch && (is_model || !is_installed(file))
        }),
        FrameKind::Native => {
            let is_runtime = |path: &str| RUNTIMES.iter().any(|start| base_name(path).starts_with(start));
            let is_generated =
                GENERATED.iter().any(|start| function.starts_with(start)) || function.contains(STUB);
            frame.library.as_deref().is_some_and(|path| !is_installed(path) && !is_runtime(path))
                && !file.is_some_and(is_installed)
                && !is_generated
        }
        FrameKind::Operator | FrameKind::State => false,
    }
}

/// Returns the class of the `nn.Module` whose `forward` this frame is. Python says so from 3.11 on.
pub fn module_class(frame: &Frame) -> Option<&str> {
    frame.function.as_deref()?.strip_suffix(".forward").filter(|_| frame.kind == FrameKind::Python)
}

/// Returns a text such as `bfloat16[8,512] float32[]`. Inputs that are no tensors are left out.
pub fn inputs_text(inputs: &[Input]) -> String {
    let tensor = |Input { shape, dtype, .. }: &Input| {
        format!("{dtype}[{}]", shape.iter().map(u64::to_string).collect::<Vec<_>>().join(","))
    };
    let is_tensor = |input: &&Input| !input.dtype.is_empty() || !input.shape.is_empty();
    inputs.iter().filter(is_tensor).map(tensor).collect::<Vec<_>>().join(" ")
}

/// Returns a text such as `log_metrics (train.py:41)`. It is the program's, and may hold control characters.
pub fn label(frame: &Frame) -> String {
    let function = frame.function.as_deref().unwrap_or("?");
    match (&frame.file, frame.line, &frame.library) {
        _ if frame.kind == FrameKind::Operator => {
            format!("{function} {}", inputs_text(&frame.inputs)).trim_end().into()
        }
        (Some(file), Some(line), _) => format!("{function} ({}:{line})", base_name(file)),
        (Some(path), None, _) | (None, _, Some(path)) => format!("{function} ({})", base_name(path)),
        (None, _, None) => function.into(),
    }
}

/// A stack's frames, the outermost first. The list is empty if the stack is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frames(Arc<[Arc<Frame>]>);

impl std::ops::Deref for Frames {
    type Target = [Arc<Frame>];

    fn deref(&self) -> &[Arc<Frame>] {
        &self.0
    }
}

impl FromIterator<Arc<Frame>> for Frames {
    fn from_iter<I: IntoIterator<Item = Arc<Frame>>>(frames: I) -> Self {
        Self(frames.into_iter().collect())
    }
}

impl Frames {
    /// Returns the index of the line to change: the innermost frame of the user's own. One that has a source file goes before
    /// one that has none, and without either it is the innermost Python frame of a library.
    pub fn own_line(&self) -> Option<usize> {
        let written = &self[..self.launch_wrapper().unwrap_or(self.len())];
        let innermost = |is_wanted: fn(&Frame) -> bool| written.iter().rposition(|frame| is_wanted(frame));
        innermost(|frame| is_own(frame) && frame.file.is_some())
            .or_else(|| innermost(|frame| is_own(frame) && frame.function.is_some()))
            .or_else(|| innermost(|frame| frame.kind == FrameKind::Python))
    }

    /// nvcc launches a kernel through a function that has the kernel's name and the line of its definition, and that calls
    /// a stub whose name has that name in it. Returns the index of that function.
    fn launch_wrapper(&self) -> Option<usize> {
        let name = |index: usize| self[index].function.as_deref().unwrap_or_default();
        let stub = (0..self.len()).find(|&index| name(index).contains("__device_stub_"))?;
        let wrapper = stub.checked_sub(1)?;
        let kernel = name(wrapper).split(['<', '(']).next()?.rsplit("::").next()?;
        let (_, in_stub) = name(stub).split_once("__device_stub_")?;
        let is_named = in_stub.contains(&format!("{}{kernel}", kernel.len()))
            || in_stub.split('<').next() == Some(kernel);
        (is_named && !kernel.is_empty()).then_some(wrapper)
    }

    /// Returns the innermost operator's name and inputs. A library's call inside a framework's operator is a part of
    /// that, and gives its inputs if the operator's own were not taken.
    pub fn operator(&self) -> Option<(&str, &[Input])> {
        let mut operators = self.iter().rev().filter(|frame| frame.kind == FrameKind::Operator);
        let innermost = operators.clone().next()?;
        let named = operators.find(|frame| frame.library.is_none()).unwrap_or(innermost);
        let inputs = if named.inputs.is_empty() { &innermost.inputs } else { &named.inputs };
        Some((named.function.as_deref()?, inputs))
    }

    /// Returns the frame that says that the thread was collecting garbage or waiting for the GIL.
    pub fn interpreter_state(&self) -> Option<&Arc<Frame>> {
        self.iter()
            .find(|frame| frame.is_state(Frame::GARBAGE_COLLECTION) || frame.is_state(Frame::WAITING_FOR_GIL))
    }

    /// Leaves out the libraries' frames, but for the one that stands for the line to change.
    pub fn without_libraries(&self) -> Self {
        let line = self.own_line();
        let is_kept = |&(index, frame): &(usize, &Arc<Frame>)| {
            Some(index) == line
                || matches!(frame.kind, FrameKind::Operator | FrameKind::State)
                || is_own(frame)
        };
        self.iter().enumerate().filter(is_kept).map(|(_, frame)| frame.clone()).collect()
    }

    /// Names the line to change and what it was doing, as in `main (train.py:9) > DataLoader.__next__`.
    pub fn brief(&self) -> Option<String> {
        let line = self.own_line().or(self.len().checked_sub(1))?;
        let is_other = |callee: &&str| self[line].function.as_deref() != Some(callee);
        let callee = self.callee_of(line).filter(is_other).map(|callee| format!(" > {callee}"));
        Some(self.line_and_caller().unwrap_or_else(|| label(&self[line])) + &callee.unwrap_or_default())
    }

    /// Names the line to change. If that is native code under a script, the script's line comes before it.
    pub fn line_and_caller(&self) -> Option<String> {
        let line = self.own_line()?;
        let script = self[..=line].iter().rposition(|frame| frame.kind == FrameKind::Python && is_own(frame));
        let caller = script.filter(|&script| script != line).map(|script| label(&self[script]) + " > ");
        Some(caller.unwrap_or_default() + &label(&self[line]))
    }

    /// Returns `words` and then the line to change, or nothing if that is unknown.
    pub fn line_after(&self, words: &str) -> String {
        self.line_and_caller().map_or(String::new(), |line| format!("{words}{line}"))
    }

    /// Names what the frame at `index` was doing: its state, its operator, or the function that it called.
    pub fn callee_of(&self, index: usize) -> Option<&str> {
        let inner = self.get(index + 1..)?;
        let of_kind = |kind: FrameKind| inner.iter().filter(move |frame| frame.kind == kind);
        let state = self.interpreter_state().and_then(|frame| frame.function.as_deref());
        state.or_else(|| self.operator().map(|(name, _)| name)).or_else(|| {
            of_kind(FrameKind::Python)
                .chain(of_kind(FrameKind::Native))
                .find_map(|frame| frame.function.as_deref())
                // Clang names a kernel's stub after the kernel.
                .map(|name| name.rsplit(STUB).next().unwrap_or(name))
        })
    }
}

impl Serialize for Frames {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Row<'a> {
            function: &'a Option<String>,
            file: &'a Option<String>,
            line: Option<u32>,
            kind: &'static str,
            #[serde(skip_serializing_if = "Option::is_none")]
            library: &'a Option<String>,
        }
        serializer.collect_seq(self.iter().map(|frame| {
            let Frame { kind, function, file, line, library, inputs: _ } = &**frame;
            Row { function, file, line: *line, kind: kind_name(*kind), library }
        }))
    }
}

pub fn kind_name(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::Native => "native",
        FrameKind::Python => "python",
        FrameKind::Operator => "operator",
        FrameKind::State => "state",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn python(function: &str, file: &str) -> Frame {
        let (function, file) = (Some(function.into()), Some(file.into()));
        Frame { kind: FrameKind::Python, function, file, line: Some(7), ..Frame::default() }
    }

    fn stack(frames: impl IntoIterator<Item = Frame>) -> Frames {
        frames.into_iter().map(Arc::new).collect()
    }

    #[test]
    fn the_line_to_change_is_the_models_even_inside_a_package() {
        let packages = "/opt/torch/lib/python3.12/site-packages";
        let frames = stack([
            python("main", "/home/train.py"),
            python("LlamaMLP.forward", &format!("{packages}/transformers/models/llama/modeling_llama.py")),
            python("Linear.forward", &format!("{packages}/torch/nn/modules/linear.py")),
            Frame::operator("aten::mm", Vec::new()),
        ]);
        assert_eq!(frames.brief().as_deref(), Some("LlamaMLP.forward (modeling_llama.py:7) > aten::mm"));
        assert_eq!(frames.without_libraries().len(), 3);
    }

    #[test]
    fn a_librarys_call_lends_its_sizes_to_the_operator_around_it() {
        let inputs = vec![Input { shape: vec![2, 3], dtype: "float32".into(), values: Vec::new() }];
        let call =
            Frame { library: Some("rocblas".into()), ..Frame::operator("rocblas_sgemm", inputs.clone()) };
        assert_eq!(stack([call.clone()]).operator(), Some(("rocblas_sgemm", &inputs[..])));
        let inside = stack([Frame::operator("aten::mm", Vec::new()), call]);
        assert_eq!(inside.operator(), Some(("aten::mm", &inputs[..])));
    }

    #[test]
    fn the_line_of_a_launch_is_not_that_of_a_compilers_stub() {
        let native = |function: &str| Frame {
            kind: FrameKind::Native,
            library: Some("/home/app".into()),
            ..python(function, "/home/app.cu")
        };
        for (functions, brief) in [
            (&["step", "look_up", "__device_stub__Z7look_upPfm"][..], "step (app.cu:7) > look_up"),
            (&["step", "add<float>", "__wrapper__device_stub_add<float>"], "step (app.cu:7) > add<float>"),
            (&["main", "add", "__device_stub__add_all"], "add (app.cu:7) > add_all"),
        ] {
            assert_eq!(stack(functions.iter().copied().map(native)).brief().as_deref(), Some(brief));
        }
    }

    #[test]
    fn symbols_read_as_their_authors_wrote_them() {
        for (symbol, name) in [
            ("_ZN4mesh6refineEi.cold", "mesh::refine"),
            ("__solver_MOD_step", "solver::step"),
            ("main", "main"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
    }
}
