//! What a trace shows of real work.

use std::fs;

use anyhow::{Context, Result};
use multigpu::topology::DeviceKind;
use multigpu::trace::Kind;
use multigpu::{Grid, Options, Split};

use crate::support::{self, executable, in_child, open_several, open_with, pattern};

tests![
    spans_have_labels_bytes_routes_and_waits,
    slices_run_at_once_and_contexts_take_turns,
    the_environment_traces_any_program,
];

fn spans_have_labels_bytes_routes_and_waits() -> Result<()> {
    let rt = open_several(Options::new().trace(true))?;
    let (add, table) =
        (rt.kernel("add")?, rt.devices()[0].upload(&pattern(1000, 1))?.named("table"));
    let (gate, opened) = std::sync::mpsc::channel();
    rt.route(0, 1)?;
    rt.devices()[1].zeros::<u32>(1000)?;
    // A wait for work that has ended is not kept.
    rt.devices()[0].run(table.write(), move |_, _| Ok(opened.recv()?))?;
    // SAFETY: it is given the length.
    unsafe { rt.devices()[1].launch(&add, Grid::cover(1000), (table.write(), 1000usize, 1u32))? };
    gate.send(())?;
    rt.synchronize()?;

    let trace = rt.trace();
    let find = |name: &str| {
        trace.spans().iter().find(|it| it.to_string() == name).context(name.to_owned())
    };
    let (fetch, kernel) = (find("direct copy to device 1: table")?, find("add")?);
    let back = find("direct copy to device 0: table")?;
    assert_eq!((fetch.bytes, kernel.device, kernel.kind), (4000, 1, Kind::Kernel));
    assert!(kernel.waits().contains(&fetch.number) && back.waits().contains(&kernel.number));
    assert_eq!(
        find("staged copy from the host").or(find("staged copy from the host: table"))?.bytes,
        4000
    );
    for step in ["open a context", "load a module", "allocate", "pin memory", "probe a route"] {
        assert_eq!(find(step)?.kind, Kind::StartUp);
    }
    Ok(())
}

fn slices_run_at_once_and_contexts_take_turns() -> Result<()> {
    support::require_plain_gpu()?;
    // Other tests would stall the card, or take its turns.
    in_child("timeline::slices_run_at_once_and_contexts_take_turns", || {
        let rt = open_with(Options::new().trace(true), &support::spec())?;
        let (count, churn) = (rt.devices().len(), rt.kernel("churn")?);
        let words = rt.sharded_zeros::<u32>(&Split::even(), count)?;
        // SAFETY: it uses one word.
        unsafe { words.launch_each(&churn, |it| (Grid::new(1, 1), (it.write(), 3_000_000u32)))? };
        rt.synchronize()?;
        let (summary, kind) = (rt.trace().summary(), rt.devices()[0].info().kind);
        assert_eq!(
            summary.most_at_once,
            if kind == DeviceKind::Context { 1 } else { count },
            "{summary}"
        );
        Ok(())
    })
    .map(drop)
}

fn the_environment_traces_any_program() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |name: &str| {
        anyhow::Ok(
            executable("examples/saxpy")?
                .env("MULTIGPU_TRACE", folder.path().join(name))
                .output()?,
        )
    };
    for (name, expected) in [("a.json", "\"saxpy\""), ("a.svg", ">saxpy<"), ("a.txt", "at most")] {
        assert!(run(name)?.status.success());
        assert!(fs::read_to_string(folder.path().join(name))?.contains(expected), "{name}");
    }
    assert!(String::from_utf8(run("missing/a.json")?.stderr)?.contains("MULTIGPU_TRACE"));
    Ok(())
}
