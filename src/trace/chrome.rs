//! Chrome's trace format, which Perfetto opens.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use serde_json::json;

use super::Trace;

impl Trace {
    /// Writes JSON for <https://ui.perfetto.dev>, with a process a device and a thread a stream.
    pub fn write_chrome(&self, out: impl Write) -> io::Result<()> {
        let mut threads = BTreeMap::new();
        for span in &self.spans {
            let next = threads.len();
            threads.entry((span.device, &*span.stream)).or_insert(next);
        }
        let names = threads.iter().flat_map(|(&(device, stream), &thread)| {
            [("process_name", format!("device {device}")), ("thread_name", stream.into())].map(
                |(kind, name)| {
                    json!({"ph": "M", "name": kind, "pid": device, "tid": thread, "args": {"name": name}})
                },
            )
        });
        let spans = self.spans.iter().map(|span| {
            json!({
                "ph": "X",
                "name": span.label,
                "pid": span.device,
                "tid": threads[&(span.device, &*span.stream)],
                "ts": span.start.as_secs_f64() * 1e6,
                "dur": span.duration.as_secs_f64() * 1e6,
                "args": {"bytes": span.bytes},
            })
        });

        let mut out = BufWriter::new(out);
        write!(out, "{{\"droppedSpans\":{},\"traceEvents\":[", self.dropped)?;
        for (index, event) in names.chain(spans).enumerate() {
            write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }
}
