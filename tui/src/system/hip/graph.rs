//! Graphs: capturing a stream's work as one, and launching it.

use std::ptr::null_mut;

use anyhow::Result;

use super::bindings::{hipGraphExec_t, hipStreamCaptureModeGlobal};
use super::runtime::{Hip, Stream};

/// A graph that is ready to be launched.
pub struct Graph(hipGraphExec_t);

impl Hip {
    /// Makes a graph of the work that `enqueue` puts on `stream`. None of that work runs yet.
    pub fn capture_graph(self, stream: &Stream, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        // SAFETY: the stream is live. HIP refuses the null stream.
        unsafe { self.0.hipStreamBeginCapture(stream.0, hipStreamCaptureModeGlobal) }?;
        let enqueued = enqueue();
        let mut graph = null_mut();
        // SAFETY: the stream is live, and the pointer is to a local for the result.
        let ended = unsafe { self.0.hipStreamEndCapture(stream.0, &raw mut graph) };
        enqueued.and(ended)?;
        let mut executable = null_mut();
        // SAFETY: the graph has just been made, and the pointer is to a local for the result.
        unsafe { self.0.hipGraphInstantiateWithFlags(&raw mut executable, graph, 0) }?;
        Ok(Graph(executable))
    }

    pub fn launch_graph(self, graph: &Graph, stream: &Stream) -> Result<()> {
        // SAFETY: both hold live handles.
        unsafe { self.0.hipGraphLaunch(graph.0, stream.0) }
    }
}
