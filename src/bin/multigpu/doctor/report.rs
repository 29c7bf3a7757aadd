//! What the doctor found.

use std::fmt;
use std::time::Instant;

use multigpu::topology::{LinkKind, Reason, Route};
use serde::{Serialize, Serializer};

use crate::table::write_table;

#[derive(Serialize)]
pub struct Report {
    pub description: String,
    pub start_up: Vec<Phase>,
    /// By device.
    pub host_links: Vec<HostLink>,
    pub routes: Vec<Pair>,
    pub overlap: Overlap,
    /// The paths that gave wrong data.
    pub wrong: Vec<String>,
    pub advice: Vec<String>,
}

#[derive(Serialize)]
pub struct Phase {
    pub phase: &'static str,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct HostLink {
    /// Up and down, from and to ordinary memory.
    pub gigabytes_per_second: [f64; 2],
}

/// Two devices. Its figures are from the first to the second, and back.
#[derive(Serialize)]
pub struct Pair {
    pub between: [usize; 2],
    pub link: LinkKind,
    pub route: Route,
    #[serde(serialize_with = "in_words")]
    pub reason: Reason,
    pub gigabytes_per_second: [f64; 2],
    pub microseconds: [f64; 2],
}

#[derive(Serialize)]
pub struct Overlap {
    pub seconds_in_turn: f64,
    pub seconds_at_once: f64,
    pub speed_up: f64,
}

impl Phase {
    pub fn since(phase: &'static str, start: Instant) -> Phase {
        Phase { phase, seconds: start.elapsed().as_secs_f64() }
    }
}

impl Pair {
    pub fn name(&self) -> String {
        format!("{}-{}", self.between[0], self.between[1])
    }
}

fn in_words<S: Serializer>(reason: &Reason, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(reason)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let both = |[there, back]: [f64; 2]| format!("{there:.1} / {back:.1}");
        writeln!(f, "{}", self.description)?;
        let phases =
            self.start_up.iter().map(|it| [it.phase.into(), format!("{:.1}", it.seconds * 1e3)]);
        write_table(f, ["start-up", "ms"], phases)?;
        let links = self.host_links.iter().enumerate();
        let links =
            links.map(|(device, link)| [device.to_string(), both(link.gigabytes_per_second)]);
        write_table(f, ["device", "GB/s from / to the host"], links)?;
        let routes = self.routes.iter().map(|pair| {
            let (rates, delays) = (both(pair.gigabytes_per_second), both(pair.microseconds));
            [
                pair.name(),
                pair.link.to_string(),
                pair.route.to_string(),
                rates,
                delays,
                pair.reason.to_string(),
            ]
        });
        write_table(
            f,
            ["pair", "link", "route", "GB/s there / back", "latency, µs", "reason"],
            routes,
        )?;

        let (speed_up, most) = (self.overlap.speed_up, self.host_links.len());
        writeln!(
            f,
            "\nKernels at once are {speed_up:.2} times as fast as in turn; the most is {most}."
        )?;
        if self.wrong.is_empty() {
            writeln!(f, "All data arrived intact.")?;
        }
        if self.advice.is_empty() {
            writeln!(f, "There is nothing to change.")?;
        }
        self.advice.iter().try_for_each(|advice| writeln!(f, "- {advice}"))
    }
}
