//! One suite for both drivers. `MULTIGPU_DEVICES` chooses the devices, and `sim:4` is the default.
//! Tests that inject faults always use the simulator.

#[macro_use]
mod support;

/// Declares the modules, and collects their tests.
macro_rules! suite {
    ($($(#[$only:meta])* $module:ident),* $(,)?) => {
        $($(#[$only])* mod $module;)*

        fn main() -> std::process::ExitCode {
            let mut tests = Vec::new();
            $($(#[$only])* tests.extend($module::tests());)*
            libtest_mimic::run(&libtest_mimic::Arguments::from_args(), tests).exit_code()
        }
    };
}

suite! {
    all_pairs,
    caches,
    closures,
    collectives,
    copies,
    examples,
    faults,
    #[cfg(feature = "nbody")] files,
    halo,
    #[cfg(feature = "cuda")] interop,
    launches,
    lifetimes,
    model,
    modules,
    #[cfg(feature = "nbody")] nbody,
    #[cfg(feature = "cli")] program,
    replays,
    routes,
    scheduler,
    scheduler_blocks,
    scheduler_failures,
}
