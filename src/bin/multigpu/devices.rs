//! `multigpu devices`: the devices, and each pair's route with its reason.

use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanBytes;
use multigpu::Runtime;
use multigpu::topology::{DeviceInfo, DeviceKind, LinkKind, Route, Topology};
use serde::Serialize;

use crate::common::{Common, write_trace};
use crate::table::write_table;

#[derive(Serialize)]
struct Report<'a> {
    description: String,
    devices: &'a [DeviceInfo],
    routes: Vec<Pair>,
    topology: &'a Topology,
}

/// Two devices. Their route is the same both ways.
#[derive(Serialize)]
struct Pair {
    between: [usize; 2],
    link: LinkKind,
    route: Route,
    reason: String,
}

pub fn run(common: &Common) -> Result<ExitCode> {
    let trace = common.trace_file()?;
    let runtime = common.open()?;
    let topology = runtime.topology();
    let routes = probe_all(&runtime)?;
    write_trace(&runtime, trace.as_ref())?;
    let description = runtime.description();
    common.print(&Report { description, devices: &topology.devices, routes, topology })?;
    Ok(ExitCode::SUCCESS)
}

fn probe_all(runtime: &Runtime) -> Result<Vec<Pair>> {
    let topology = runtime.topology();
    let count = topology.devices.len();
    let probe = |(a, b)| {
        let reason = runtime.route(a, b)?;
        let link = topology.link(a, b).kind;
        Ok(Pair { between: [a, b], link, route: reason.route(), reason: reason.to_string() })
    };
    (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b))).map(probe).collect()
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.description)?;
        let devices = self.devices.iter().enumerate().map(|(index, device)| {
            let (major, minor) = device.compute_capability;
            [
                index.to_string(),
                device.name.clone(),
                part_of_card(device),
                device.multiprocessors.to_string(),
                HumanBytes(device.memory_bytes).to_string(),
                format!("{major}.{minor}"),
                device.uuid.clone(),
            ]
        });
        write_table(f, ["device", "name", "is", "SMs", "memory", "compute", "UUID"], devices)?;
        let pairs = self.routes.iter().map(|Pair { between: [a, b], link, route, reason }| {
            [format!("{a}-{b}"), link.to_string(), route.to_string(), reason.clone()]
        });
        write_table(f, ["pair", "link", "route", "reason"], pairs)
    }
}

fn part_of_card(device: &DeviceInfo) -> String {
    match device.kind {
        DeviceKind::Whole => format!("GPU {}", device.card),
        DeviceKind::Slice => format!("a slice of GPU {}", device.card),
        DeviceKind::Context => format!("a context on GPU {}", device.card),
        DeviceKind::Simulated => "simulated".into(),
    }
}
