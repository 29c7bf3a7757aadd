//! What to change, given what was found.

use multigpu::topology::{DeviceKind, LinkKind, Reason, Route, Topology};

use super::report::{Pair, Report};

/// Less than this part of what was expected is worth a word.
const SHORTFALL: f64 = 0.5;
const GOOD_OVERLAP: f64 = 0.8;
const SLOW_OPENING_SECONDS: f64 = 3.0;

pub fn advise(topology: &Topology, report: &Report) -> Vec<String> {
    let mut advice = Vec::new();
    if !report.wrong.is_empty() {
        advice.push(
            "Do not trust results from these devices. Run again with `--route staged`: if the data \
             is then right, stage all copies with MULTIGPU_STAGED=1, and check the IOMMU and PCIe \
             ACS settings."
                .into(),
        );
    }
    let mut reasons: Vec<&Reason> = Vec::new();
    for Pair { reason, route, .. } in &report.routes {
        if *route == Route::Staged && *reason != Reason::Forced && !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    for reason in reasons {
        let pairs = names(report, |pair| pair.reason == *reason);
        advice.push(format!("Copies of {pairs} go through the host, as {reason}."));
    }
    if topology.is_simulated() {
        advice.push("These devices are simulated: the times are those of the CPU.".into());
    } else {
        advice.extend(on_speed(topology, report));
    }
    advice
}

fn on_speed(topology: &Topology, report: &Report) -> Vec<String> {
    let mut advice = Vec::new();
    let slow =
        names(report, |&Pair { between: [a, b], link, route, gigabytes_per_second, .. }| {
            let expected = topology.link(a, b).bandwidth;
            let is_slow = gigabytes_per_second.iter().any(|&rate| rate < SHORTFALL * expected);
            is_slow && route == Route::Direct && link != LinkKind::SameCard
        });
    if !slow.is_empty() {
        advice.push(format!(
            "Direct copies of {slow} reach less than half of their links' rates. See whether they \
             cross CPU sockets (`nvidia-smi topo -m`), and compare with `--route staged`."
        ));
    }
    let rates = || report.host_links.iter().map(|link| link.gigabytes_per_second[0]);
    let fastest = rates().fold(0.0, f64::max);
    for (device, _) in rates().enumerate().filter(|&(_, rate)| rate < SHORTFALL * fastest) {
        advice.push(format!(
            "Device {device} has a slow host link: check the width of its PCIe slot."
        ));
    }
    if topology.devices.iter().any(|device| device.kind == DeviceKind::Context) {
        advice.push(
            "Contexts on one card take turns. Slices, such as `0/2`, run side by side.".into(),
        );
    } else if report.overlap.speed_up < GOOD_OVERLAP * topology.devices.len() as f64 {
        advice.push(
            "Kernels overlap less than they could. Unset CUDA_LAUNCH_BLOCKING, and look with \
             `nvidia-smi` for other processes, a power limit or a slower card."
                .into(),
        );
    }
    for (index, _) in topology.devices.iter().enumerate().filter(|(_, device)| device.watchdog) {
        advice.push(format!(
            "Device {index} drives a display: keep its kernels short, or leave it out."
        ));
    }
    if report.start_up[0].seconds > SLOW_OPENING_SECONDS {
        advice.push("Opening is slow: on Linux, run `nvidia-persistenced`.".into());
    }
    advice
}

fn names(report: &Report, is_chosen: impl Fn(&Pair) -> bool) -> String {
    Vec::from_iter(report.routes.iter().filter(|pair| is_chosen(pair)).map(Pair::name)).join(", ")
}
