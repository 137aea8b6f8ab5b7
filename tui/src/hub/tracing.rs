//! Asks a probe for a thread trace.

use rocmtop_protocol::{Control, Definition, kernel_name, sdk};
use rocmtop_recorder::session::Process;

use super::Hub;

fn requests(process: &Process, kernel: &str) -> Vec<Control> {
    let request = |definition: &Definition| match *definition {
        Definition::Symbol { id, ref name, .. } if kernel_name(name) == kernel => {
            Some(Control::TraceNext { symbol: id })
        }
        _ => None,
    };
    process.definitions.iter().filter_map(request).collect()
}

impl Hub {
    /// Of the next dispatch of this kernel, in the first process that has run it and can trace. If none can, why not.
    pub fn trace_next(&mut self, kernel: &str) -> Result<(), String> {
        let mut reason = "only a running program's kernel can be traced";
        for link in self.links.values_mut() {
            let Some((connection, place)) = link.connection.as_mut().zip(link.process) else { continue };
            let process = &self.session.processes[place];
            let requests = requests(process, kernel);
            let mut notes = process.status.iter().flat_map(|status| &status.notes);
            if requests.is_empty() {
                continue;
            } else if process.settings.contains_key(sdk::THREAD_TRACE_SETTING) {
                connection.tell(&requests);
                return Ok(());
            } else if let Some(note) = notes.find(|note| note.text.contains("thread trace")) {
                return Err(note.text.clone());
            }
            reason = "to trace kernels, launch the program with --thread-trace";
        }
        Err(reason.into())
    }
}
