//! Chrome's trace format, which Perfetto opens.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use serde_json::json;

use super::{Span, Trace};

impl Trace {
    /// Writes JSON for <https://ui.perfetto.dev>, with a process a device and a thread a stream.
    pub fn write_chrome(&self, out: impl Write) -> io::Result<()> {
        let mut threads = BTreeMap::new();
        for span in &self.spans {
            let next = threads.len();
            threads.entry((span.device, span.stream)).or_insert(next);
        }
        let names = threads.iter().flat_map(|(&(device, stream), &thread)| {
            [("process_name", format!("device {device}")), ("thread_name", stream.into())].map(
                |(kind, name)| {
                    json!({"ph": "M", "name": kind, "pid": device, "tid": thread, "args": {"name": name}})
                },
            )
        });
        let thread = |span: &Span| threads[&(span.device, span.stream)];
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        let spans = self.spans.iter().map(|span| {
            json!({
                "ph": "X",
                "name": span.to_string(),
                "pid": span.device,
                "tid": thread(span),
                "ts": micros(span.start),
                "dur": micros(span.duration),
                "args": {"bytes": span.bytes, "number": span.number, "waits": span.waits()},
            })
        });
        // An arrow for each wait. Its ends must lie inside their spans.
        let by_number = self.by_number();
        let waits = self.spans.iter().flat_map(|span| {
            span.waits.iter().filter_map(|number| by_number.get(number)).map(move |&it| [it, span])
        });
        let arrows = waits.enumerate().flat_map(|(id, [awaited, waiter])| {
            [("s", awaited), ("f", waiter)].map(|(phase, span)| {
                let (device, middle) = (span.device, micros(span.start + span.duration / 2));
                json!({
                    "ph": phase, "bp": "e", "name": "wait", "cat": "wait", "id": id,
                    "pid": device, "tid": thread(span), "ts": middle,
                })
            })
        });

        let mut out = BufWriter::new(out);
        write!(out, "{{\"droppedSpans\":{},\"traceEvents\":[", self.dropped)?;
        for (index, event) in names.chain(spans).chain(arrows).enumerate() {
            write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }
}
