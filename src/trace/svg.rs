//! A timeline as a picture: three rows a device, for what arrives, what runs and what leaves.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use rangemap::RangeSet;

use super::{Kind, Span, Trace, extent};

const LEFT: u32 = 90;
const PLOT_WIDTH: u32 = 880;
/// Spans are drawn on a grid of this many steps a pixel, which bounds the size of the file.
const STEPS: u32 = 4;
const TOP: usize = 30;
const DEVICE_HEIGHT: usize = 50;
const LINE_HEIGHT: usize = 18;
const LEGEND_COLUMNS: usize = 4;
const COPY: (&str, &str) = ("copies", "#e69f00");
const START_UP: (&str, &str) = ("start-up", "#bbbbbb");
const OTHER: (&str, &str) = ("other kernels", "#555555");
/// For the kernels that take longest.
const COLOURS: [&str; 5] = ["#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];

impl Trace {
    /// Writes an SVG picture. See [`Trace::during`] for a closer look.
    pub fn write_svg(&self, out: impl Write) -> io::Result<()> {
        let (time, kernels) = (extent(self.spans.iter()), self.longest_kernels());
        let length = (time.end - time.start).max(Duration::from_nanos(1));
        let step = |at: Duration| {
            (at - time.start).div_duration_f64(length) * f64::from(PLOT_WIDTH * STEPS)
        };
        let mut bars = BTreeMap::<_, BTreeMap<_, RangeSet<u32>>>::new();
        for span in &self.spans {
            let style = match span.kind {
                Kind::StartUp => START_UP,
                Kind::Copy { .. } => COPY,
                _ => *kernels.iter().find(|(name, _)| *name == span.label).unwrap_or(&OTHER),
            };
            let (start, end) = (step(span.start) as u32, step(span.end()) as u32);
            let rows = bars.entry((span.kind != Kind::StartUp, style)).or_default();
            rows.entry(row(span)).or_default().insert(start..end.max(start + 1));
        }

        let axis = TOP + self.turns.len() * DEVICE_HEIGHT;
        let height = axis + (2 + bars.len().div_ceil(LEGEND_COLUMNS)) * LINE_HEIGHT;
        let mut out = BufWriter::new(out);
        writeln!(
            out,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 1000 {height}' \
             font-family='sans-serif' font-size='12'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='{LEFT}' y='18'>For each device: copies in, kernels, copies out</text>"
        )?;
        for device in 0..self.turns.len() {
            let y = TOP + device * DEVICE_HEIGHT;
            writeln!(out, "<text x='10' y='{}'>device {device}</text>", y + 26)?;
            writeln!(
                out,
                "<rect x='{LEFT}' y='{y}' width='{PLOT_WIDTH}' height='44' fill='#f4f4f4'/>"
            )?;
        }
        for tick in 0..=4 {
            let (x, y, time) = (LEFT + PLOT_WIDTH * tick / 4, axis + 10, length * tick / 4);
            writeln!(out, "<text x='{x}' y='{y}' text-anchor='middle'>{time:.1?}</text>")?;
        }
        for (index, ((_, (name, colour)), rows)) in bars.iter().enumerate() {
            let x = LEFT as usize + index % LEGEND_COLUMNS * 220;
            let y = axis + (2 + index / LEGEND_COLUMNS) * LINE_HEIGHT;
            let name = html_escape::encode_text(name);
            writeln!(out, "<text x='{}' y='{y}'>{name}</text>\n<g fill='{colour}'>", x + 16)?;
            writeln!(out, "<rect x='{x}' y='{}' width='10' height='10'/>", y - 10)?;
            for (&(y, height), steps) in rows {
                for bar in steps.iter() {
                    let [x, width] = [LEFT * STEPS + bar.start, bar.end - bar.start];
                    let [x, width] = [x, width].map(|steps| f64::from(steps) / f64::from(STEPS));
                    writeln!(out, "<rect x='{x}' y='{y}' width='{width}' height='{height}'/>")?;
                }
            }
            writeln!(out, "</g>")?;
        }
        writeln!(out, "</svg>")?;
        out.flush()
    }

    /// Each with its colour.
    fn longest_kernels(&self) -> Vec<(&'static str, &'static str)> {
        let mut times = BTreeMap::<_, Duration>::new();
        for span in self.spans.iter().filter(|span| span.kind == Kind::Kernel) {
            *times.entry(span.label).or_default() += span.duration;
        }
        let mut times: Vec<_> = times.into_iter().collect();
        times.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        times.into_iter().map(|(name, _)| name).zip(COLOURS).collect()
    }
}

/// Its top and its height.
fn row(span: &Span) -> (usize, usize) {
    let top = TOP + span.device * DEVICE_HEIGHT;
    match span.stream {
        "inbound" => (top, 9),
        "outbound" => (top + 35, 9),
        _ => (top + 10, 24),
    }
}
