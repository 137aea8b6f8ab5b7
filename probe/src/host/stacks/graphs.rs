//! Finds the code that captured each kernel of a graph.
//!
//! No runtime says which node a kernel comes from. But a graph runs a stream's kernels in the order of their capture, so
//! the n-th kernel of one size belongs to the n-th captured launch of that size. Only kernels of equal size on parallel
//! branches can be taken for each other.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use rocmtop_protocol::{CallSite, Shape};

use super::labels::Label;
use super::record::GraphEvent;

/// All graphs together keep this many launches. The kernels of further graphs belong to their graph's launch alone.
const MAX_CAPTURED: usize = 1 << 18;
const MAX_OPEN_CAPTURES: usize = 64;
/// No program has more launches of graphs in flight.
const MAX_RUNS: usize = 1 << 13;

/// Sums up a launch's grid, in work-items, and its workgroup. The third sides do not come in registers.
pub fn size_key(grid: [u32; 2], workgroup: [u16; 2]) -> u64 {
    (u64::from(grid[0]) << 32 | u64::from(grid[1]))
        ^ (u64::from(workgroup[0]) << 20 | u64::from(workgroup[1])).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Clone, Copy)]
pub struct CapturedLaunch {
    /// This is `None` if the stack was lost.
    pub site: Option<CallSite>,
    pub label: Option<Label>,
    pub stream: u64,
}

#[derive(Default)]
struct Graph {
    /// Each size has a number, and its launches in their order.
    by_size: HashMap<u64, (usize, Vec<CapturedLaunch>)>,
    launches: usize,
}

struct Capture {
    stream: u64,
    thread: usize,
    last_operator_call: u16,
    graph: Graph,
}

struct Run {
    graph: Arc<Graph>,
    /// How many kernels have come of each size, by its number.
    seen: Vec<u32>,
    left: usize,
}

#[derive(Default)]
pub struct Graphs {
    captures: Vec<Capture>,
    /// The keys are the handles of graphs and of their executables.
    by_handle: HashMap<u64, Arc<Graph>>,
    launches_kept: usize,
    /// The key is the launch's correlation.
    runs: HashMap<u64, Run>,
    run_order: VecDeque<u64>,
    pub has_overflowed: bool,
}

impl Graphs {
    /// `thread` tells the threads apart, and `launch_of` finds a launch's stack and its operator's call.
    pub fn follow(
        &mut self,
        event: GraphEvent,
        thread: usize,
        launch_of: impl FnOnce(u64) -> Option<(CallSite, u16)>,
    ) {
        match event {
            GraphEvent::CaptureBegan { stream } if self.captures.len() < MAX_OPEN_CAPTURES => {
                self.captures.push(Capture {
                    stream,
                    thread,
                    last_operator_call: 0,
                    graph: Graph::default(),
                });
            }
            GraphEvent::CaptureBegan { .. } => {}
            GraphEvent::Captured { correlation, size, stream, label } => {
                self.add_launch(thread, stream, size, label, launch_of(correlation))
            }
            GraphEvent::CaptureEnded { stream, graph } => {
                if let Some(index) = self.capture_of(thread, stream) {
                    let captured = self.captures.remove(index).graph;
                    self.name(graph, Some(Arc::new(captured)).filter(|_| graph != 0));
                }
            }
            GraphEvent::Instantiated { executable, graph } => {
                self.name(executable, self.by_handle.get(&graph).cloned())
            }
            GraphEvent::Destroyed { handle } => self.name(handle, None),
            GraphEvent::Launched { executable, correlation } => self.begin_run(executable, correlation),
        }
    }

    /// Another stream can join a capture through an event, and is then usually fed by the same thread.
    fn capture_of(&self, thread: usize, stream: u64) -> Option<usize> {
        let find = |is_it: &dyn Fn(&Capture) -> bool| self.captures.iter().rposition(is_it);
        find(&|capture| capture.stream == stream && capture.thread == thread)
            .or_else(|| find(&|capture| capture.stream == stream))
            .or_else(|| find(&|capture| capture.thread == thread))
    }

    fn add_launch(
        &mut self,
        thread: usize,
        stream: u64,
        size: u64,
        label: Option<Label>,
        launch: Option<(CallSite, u16)>,
    ) {
        let Some(index) = self.capture_of(thread, stream) else { return };
        let Capture { graph, last_operator_call, .. } = &mut self.captures[index];
        let site = launch.map(|(site, call)| {
            if std::mem::replace(last_operator_call, call) == call && call != 0 {
                site.of_later_kernel()
            } else {
                site
            }
        });
        if self.launches_kept + graph.launches >= MAX_CAPTURED {
            self.has_overflowed = true;
            return;
        }
        let number = graph.by_size.len();
        graph.by_size.entry(size).or_insert((number, Vec::new())).1.push(CapturedLaunch {
            site,
            label,
            stream,
        });
        graph.launches += 1;
    }

    fn name(&mut self, handle: u64, graph: Option<Arc<Graph>>) {
        self.launches_kept -= self.by_handle.remove(&handle).map_or(0, |graph| graph.launches);
        if let Some(graph) = graph.filter(|graph| graph.launches > 0) {
            self.launches_kept += graph.launches;
            self.by_handle.insert(handle, graph);
        }
    }

    fn begin_run(&mut self, executable: u64, correlation: u64) {
        let Some(graph) = self.by_handle.get(&executable) else { return };
        self.runs.insert(correlation, Run { graph: graph.clone(), seen: Vec::new(), left: graph.launches });
        self.run_order.push_back(correlation);
        if self.run_order.len() > MAX_RUNS
            && let Some(oldest) = self.run_order.pop_front()
        {
            self.runs.remove(&oldest);
        }
    }

    /// Returns the captured launch that the next kernel of this launch of a graph comes from.
    #[inline]
    pub fn next_kernel(
        &mut self,
        correlation: u64,
        Shape { grid, workgroup, .. }: &Shape,
    ) -> Option<CapturedLaunch> {
        if self.runs.is_empty() {
            return None;
        }
        let Run { graph, seen, left } = self.runs.get_mut(&correlation)?;
        let (number, launches) =
            graph.by_size.get(&size_key([grid[0], grid[1]], [workgroup[0], workgroup[1]]))?;
        seen.resize(graph.by_size.len(), 0);
        let launch = *launches.get(seen[*number] as usize)?;
        seen[*number] += 1;
        *left -= 1;
        if *left == 0 {
            self.runs.remove(&correlation);
        }
        Some(launch)
    }
}
