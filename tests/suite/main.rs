//! One suite for both drivers. `MULTIGPU_DEVICES` chooses the devices, and `sim:4` is the default.
//! Tests that inject faults always use the simulator.

#[macro_use]
mod support;

mod all_pairs;
mod built;
mod caches;
mod checks;
mod closures;
mod collectives;
mod copies;
mod corpus;
mod endurance;
mod examples;
mod faults;
#[cfg(feature = "nbody")]
mod files;
mod guest;
mod halo;
#[cfg(feature = "capi")]
mod header;
#[cfg(feature = "cuda")]
mod interop;
mod launches;
mod lifetimes;
mod model;
mod modules;
#[cfg(feature = "nbody")]
mod nbody;
mod nvcc;
#[cfg(feature = "cli")]
mod program;
#[cfg(all(feature = "mpi", feature = "cli"))]
mod ranks;
mod records;
mod replays;
mod routes;
mod scheduler;
mod scheduler_blocks;
mod scheduler_failures;
mod sorting;
mod timeline;

fn main() -> std::process::ExitCode {
    let modules = [
        all_pairs::tests(),
        caches::tests(),
        checks::tests(),
        closures::tests(),
        collectives::tests(),
        copies::tests(),
        corpus::tests(),
        endurance::tests(),
        examples::tests(),
        faults::tests(),
        #[cfg(feature = "nbody")]
        files::tests(),
        guest::tests(),
        halo::tests(),
        #[cfg(feature = "capi")]
        header::tests(),
        #[cfg(feature = "cuda")]
        interop::tests(),
        launches::tests(),
        lifetimes::tests(),
        model::tests(),
        modules::tests(),
        #[cfg(feature = "nbody")]
        nbody::tests(),
        #[cfg(feature = "cli")]
        program::tests(),
        #[cfg(all(feature = "mpi", feature = "cli"))]
        ranks::tests(),
        records::tests(),
        replays::tests(),
        routes::tests(),
        scheduler::tests(),
        scheduler_blocks::tests(),
        scheduler_failures::tests(),
        sorting::tests(),
        timeline::tests(),
    ];
    let tests = modules.into_iter().flatten().collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), tests).exit_code()
}
