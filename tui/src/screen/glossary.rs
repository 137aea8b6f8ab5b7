//! The words that the views use, for the help. Each view lists its groups in the table of views.

use rocmtop_recorder::Vendor;

pub struct Word {
    /// This has AMD's term, and then NVIDIA's.
    terms: [&'static str; 2],
    pub meaning: &'static str,
}

impl Word {
    pub fn term(&self, vendor: Vendor) -> &'static str {
        vendor.choose(self.terms[0], self.terms[1])
    }
}

const fn word(term: &'static str, meaning: &'static str) -> Word {
    Word { terms: [term; 2], meaning }
}

pub const EVERYWHERE: &[Word] = &[
    word("~", "an estimate: from a sample, or of a kernel that still runs"),
    word("-", "not known, which is not the same as zero"),
    word("lost", "events that never reached this viewer; Notes says why"),
    word("last 10s", "the time that the figures cover; w changes it"),
    Word { terms: ["hooks, SDK", "CUPTI"], meaning: "in the top line, how the probe times the kernels" },
];

pub const VERDICT: &[Word] = &[
    word("verdict", "the top panel: what limits the job, and the line to change"),
    word("at stake", "the most time that mending it could win"),
];

pub const GPU: &[Word] = &[
    word("busy", "the share of the time in which at least one kernel ran"),
    word("memory", "in use on the GPU by all processes, or else held by this job"),
    word("peak mem", "the most memory that was in use, once the run is over"),
    word("power", "drawn now, and the limit; near it, the clock drops"),
    word("launches/s", "kernels that the program submits in a second"),
    word("in flight", "kernels that are submitted and have not finished"),
];

pub const STEP: &[Word] = &[
    word("step", "one turn of the program's main loop, found from its kernels"),
    word("token", "a step that generates one token of a language model"),
    word("steady", "the steps after start-up, which the verdict is about"),
];

pub const RANKS: &[Word] = &[
    word("rank", "one process of a job; each has a square, and an odd one a !"),
    word("usual rank", "the rank in the middle; an odd one spends 8% of its time otherwise"),
];

pub const KINDS: &[Word] = &[
    word("Kind", "what a kernel is for, judged by its operator or its name"),
    word("GEMM", "a product of matrices"),
    word("elementwise", "or elemwise: one operation on each element"),
    word("collective", "or comms: GPUs exchange data, and wait for the slowest one"),
    word("norm, conv", "a normalization, a convolution"),
];

pub const CAUSES: &[Word] = &[
    word("idle", "no kernel ran; the word after it says why"),
    word("host", "the program was in its own code, or in the range that is named"),
    word("sync", "the program was waiting for the GPU, and launched too late"),
    word("api", "the program was in another call, such as an allocation"),
    word("launch", "the program was in the call that launches the next kernel"),
    word("dispatch", "the kernel was submitted, and the GPU was starting it"),
    word("dependency", "the kernel was waiting for another stream, or for a copy"),
    word("unknown", "the trace lacks the calls or barriers that would tell"),
    word("gap", "the idle time between two kernels"),
];

pub const TIMES: &[Word] = &[
    word("Calls", "how many ended in the time that is shown; Calls/s in a second"),
    word("Total", "their time in all; Mean is that of one"),
    word("p50, p99", "half of the calls took less, and 99 in 100 did"),
];

pub const KERNELS: &[Word] = &[
    word("kernel time", "the time of all kernels, summed even where they overlap"),
    word("Operator", "the framework's operator that launches it most often"),
    word("from", "the line of your code that launches it most often"),
    word("History", "its time from the start of the run until now"),
    Word { terms: ["work-item", "thread"], meaning: "one instance of a kernel; the grid is all of them" },
    Word {
        terms: ["workgroup", "block"],
        meaning: "a group of them that runs together and shares fast memory",
    },
    Word { terms: ["LDS", "shared mem"], meaning: "that fast memory" },
    Word { terms: ["scratch", "local mem"], meaning: "slow memory for values that do not fit in registers" },
    Word { terms: ["wave", "warp"], meaning: "the instances that one instruction drives" },
    Word { terms: ["VGPRs", "registers"], meaning: "the vector registers that one instance needs" },
    word("occupancy", "how full the chip can be with this kernel, given what it needs"),
];

pub const STEPS: &[Word] = &[
    word("step", "the time from one marker of --step to the next"),
    word("At", "when it began; Time is how long it took"),
    word("Kernels", "their time in that step; Idle is the GPU's time without one"),
];

pub const CODE: &[Word] = &[
    word("graph", "callers are above their callees, and as wide as their time"),
    word("colour", "that of the kind of kernel, or cause, with the most time below"),
    word("GPU time", "of the kernels that this code launched"),
    word("idle time", "in which the GPU waited while the program was in this code"),
    word("(backward)", "the backward pass of the line above it"),
    word("(graph)", "launched by the line above, and captured by the lines below"),
    word("peak", "the chip's highest rate for that type; to win is the time above it"),
];

pub const NOW: &[Word] = &[
    word("!", "the process that the others wait for, or an odd rank"),
    word("Collectives", "or Coll.: how many have completed, of those enqueued"),
    word("Oldest kernel", "the first that has not finished, with its age"),
    word("Open call", "the runtime's function that a thread is in, with its age"),
    word("Range", "the innermost marker of ROCTx or NVTX that is open"),
    word("waiting", "submitted, and held back by another stream"),
];

pub const TIMELINE: &[Word] = &[
    word("q0, q1", "the GPU's queues or streams, with their kernels"),
    word("waits", "a queue waits for another one, or for a copy"),
    word("calls", "a thread's calls of the runtime; ranges are its markers"),
    word("░▒▓█", "many short events: the darker, the more of that time they fill"),
    word("colour", "a kernel has that of its kind, and a call that of its idle cause"),
    word("▼", "the cursor; the last lines describe what is there"),
];

pub const SPLIT: &[Word] = &[
    word("kernel time", "the time of all kernels, summed even where they overlap"),
    word("range", "a marker of ROCTx or NVTX, with the kernels launched inside it"),
    word("stream", "a sequence of work that runs in order"),
    word("hidden", "a collective ran while another kernel did, and so cost no time"),
    word("Bus/s", "bus bandwidth, as nccl-tests defines it"),
    word("Copies", "those of the copy engines; others run as kernels"),
];

pub const API: &[Word] = &[word("call time", "the time that the program's threads spent in these calls")];

pub const RANGES: &[Word] = &[
    word("range", "a part of the program that it marks with ROCTx or NVTX"),
    word("GPU", "the time of the kernels that were launched inside it"),
];

pub const MEMORY: &[Word] = &[
    word("held", "allocated and not freed; peak is the most that was"),
    word("tensors", "what PyTorch has handed out of the blocks that it holds"),
    word("cached", "held by an allocator, with nothing in it"),
    word("pinned", "host memory that the GPU can reach"),
    word("managed", "memory that moves between the host and the GPU on demand"),
    word("Count", "the allocations of that line that are alive"),
];

pub const SENSORS: &[Word] = &[
    word("Active", "the driver's own figure, which counts copies and waiting too"),
    word("Power", "drawn now, and the limit"),
    word("Clock", "that of the cores; MemClock is the memory's"),
    word("Probe", "whether the process has rocmtop's library, which times its kernels"),
];

pub const NOTES: &[Word] =
    &[word("probe", "rocmtop's library in the process, with its threads' share of a core")];

pub const COUNTERS: &[Word] = &[
    word("counter", "a figure that the GPU's hardware keeps; its chart runs over time"),
    word("Last", "the latest sample; Mean and Max are of the time that is shown"),
    word("events", "page faults, migrations and evictions, which the driver reports"),
];
