//! Every benchmark beside its baseline, as one Markdown table. Each checks its results.
//!
//!     cargo bench --features cuda,capi,mpi -- [SECTION...]
//!
//! They use GPU 0, whole or in slices. They need `nvcc`, NVRTC, and `python3` with NumPy and PyTorch.

#[cfg(all(feature = "cuda", feature = "capi"))]
mod c;
mod files;
mod peers;
#[cfg(all(feature = "cuda", feature = "mpi"))]
mod ranks;
mod simulator;
mod table;
mod timing;

#[cfg(feature = "cuda")]
mod gpu;

use anyhow::{Context, Result, ensure};

type Section = (&'static str, fn() -> Result<()>);

fn main() -> Result<()> {
    // SAFETY: no thread has been started. Slices need this many hardware queues.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    let stages = std::env::var_os("MULTIGPU_STAGED").is_some() && !table::is_child();
    ensure!(!stages, "unset MULTIGPU_STAGED: the benchmarks choose their routes");
    let sections: &[&[Section]] = &[
        #[cfg(feature = "cuda")]
        gpu::SECTIONS,
        #[cfg(all(feature = "cuda", feature = "capi"))]
        &[("c", c::run)],
        #[cfg(all(feature = "cuda", feature = "mpi"))]
        &[("ranks", ranks::run)],
        &[("files", files::run), ("simulator", simulator::run)],
    ];
    let (sections, chosen) = (sections.concat(), table::chosen());
    let names = Vec::from_iter(sections.iter().map(|(name, _)| *name));
    ensure!(chosen.iter().all(|it| names.contains(&&**it)), "the sections are {names:?}");
    table::start();
    let mut failures = 0;
    for (name, section) in sections {
        if chosen.is_empty() || chosen.iter().any(|it| it == name) {
            table::heading(name);
            failures +=
                u32::from(section().context(name).inspect_err(|it| eprintln!("{it:?}")).is_err());
        }
    }
    ensure!(failures == 0, "{failures} sections failed");
    Ok(())
}
