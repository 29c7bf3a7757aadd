//! `multigpu doctor`: tests and times every route, shows whether devices overlap, says what to fix.

mod advice;
mod measure;
mod report;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, bail};
use multigpu::Runtime;

use crate::common::{Common, write_trace};
use measure::Doctor;
use report::{Phase, Report};

pub fn run(common: &Common) -> Result<ExitCode> {
    let (trace, start) = (common.trace_file()?, Instant::now());
    let runtime = common.open()?;
    let report = examine(&runtime, Phase::since("start the driver and open contexts", start))?;
    write_trace(&runtime, trace.as_ref())?;
    common.print(&report)?;
    if !report.wrong.is_empty() {
        bail!("wrong data came from: {}", report.wrong.join("; "));
    }
    Ok(ExitCode::SUCCESS)
}

fn examine(runtime: &Runtime, opening: Phase) -> Result<Report> {
    let mut start_up = vec![opening];
    let mut doctor = Doctor::start(runtime, &mut start_up)?;
    let mut report = Report {
        description: runtime.description(),
        host_links: doctor.host_links()?,
        routes: doctor.routes()?,
        overlap: doctor.overlap()?,
        wrong: doctor.check_collectives()?,
        start_up,
        advice: Vec::new(),
    };
    report.advice = advice::advise(runtime.topology(), &report);
    Ok(report)
}

#[cfg(test)]
mod tests {
    use multigpu::Options;
    use multigpu::sim::{Fault, Simulator};
    use multigpu::topology::{Iommu, Topology};

    use super::*;

    #[test]
    fn a_link_that_goes_bad_after_its_probe_is_named() -> Result<()> {
        let simulator = Simulator::new(3);
        let runtime = Options::new().simulate(&simulator)?;
        runtime.route(1, 2)?;
        simulator.inject(Fault::CorruptLink { from: 2, to: 1, min_bytes: 0 });
        let report = examine(&runtime, Phase::since("open", Instant::now()))?;
        assert_eq!(report.wrong[0], "a copy from device 2 to device 1");
        assert!(report.advice[0].contains("--route staged"));
        Ok(())
    }

    #[test]
    fn a_translating_iommu_gets_its_cure() -> Result<()> {
        let mut topology = Topology::bridged_pairs(3);
        topology.iommu = Iommu::Translating;
        let runtime = Options::new().simulate(&Simulator::with_topology(topology))?;
        let report = examine(&runtime, Phase::since("open", Instant::now()))?;
        assert_eq!(report.wrong, [""; 0]);
        assert!(report.advice.iter().any(|it| it.contains("0-2, 1-2") && it.contains("iommu=pt")));
        Ok(())
    }
}
