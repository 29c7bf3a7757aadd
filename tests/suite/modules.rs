//! Code comes from PTX, binaries or source, and its variables are ordered with its kernels.

use std::assert_matches;
use std::io::ErrorKind::NotFound;

use anyhow::Result;
use multigpu::{Error, Grid, Module, Runtime};

use crate::nvcc;
use crate::support::{self, KERNELS, message, open, pattern, require};

tests![
    a_wrong_name_lists_the_kernels_that_exist,
    broken_ptx_is_refused_and_the_runtime_goes_on,
    variables_are_set_on_every_device_in_order_with_launches,
    a_variable_of_any_size_is_set_in_order_and_not_in_a_recording,
    a_variable_that_makes_no_sense_is_refused,
    a_skipped_kernel_poisons_the_variables_that_it_may_write,
    a_cubin_and_a_fatbin_run_like_their_ptx,
    source_is_compiled_with_its_options,
    source_that_does_not_compile_gives_the_compilers_log,
];

const VARIABLES: &str = include_str!("../../ptx/tests/variables.ptx");

fn a_wrong_name_lists_the_kernels_that_exist() -> Result<()> {
    let expected = "the module has no kernel `weight`; it has: weigh, count_launch";
    assert_eq!(message(open()?.load_ptx(VARIABLES)?.kernel("weight")), expected);
    Ok(())
}

fn broken_ptx_is_refused_and_the_runtime_goes_on() -> Result<()> {
    let rt = open()?;
    for broken in [&KERNELS.replacen("ret;", "retire;", 1), &KERNELS[..KERNELS.len() / 2], "", "\0"]
    {
        assert_matches!(rt.load_ptx(broken), Err(Error::Module { .. }));
    }
    assert_matches!(rt.load_binary(b"\x7fELF"), Err(Error::Module { .. }));
    use_variables(&rt, &rt.load_ptx(VARIABLES)?)
}

fn variables_are_set_on_every_device_in_order_with_launches() -> Result<()> {
    let rt = open()?;
    use_variables(&rt, &rt.load_ptx(VARIABLES)?)
}

fn use_variables(rt: &Runtime, module: &Module) -> Result<()> {
    let (weigh, count_launch) = (module.kernel("weigh")?, module.kernel("count_launch")?);
    let (weights, launches) =
        (module.variable::<u32>("weights")?, module.variable::<u32>("launches")?);
    let (digits, devices) = (rt.host_buffer(vec![100u32, 10, 1])?, rt.devices().len());
    let (results, later) = (rt.devices()[0].zeros::<u32>(3 * devices)?, rt.scatter(&[7u32, 8, 9])?);
    for round in 0..3 {
        for device in rt.devices() {
            let out = results.overwrite().slice(round * devices + device.index()..).slice(..1);
            // SAFETY: one reads three words and writes one, and the other only has its variable.
            unsafe {
                device.launch(&weigh, Grid::new(1, 1), (digits.read(), out))?;
                (0..=device.index())
                    .try_for_each(|_| device.launch(&count_launch, Grid::new(1, 1), ()))?;
            }
        }
        if round == 0 { weights.set(&[4, 5, 6])? } else { weights.copy_from(later.read())? }
    }
    assert_eq!(results.download().wait()?, [123, 456, 789].map(|it| vec![it; devices]).concat());
    for device in rt.devices() {
        assert_eq!(launches.get(device).wait()?, [3 * (device.index() as u32 + 1)]);
    }
    Ok(())
}

fn a_variable_of_any_size_is_set_in_order_and_not_in_a_recording() -> Result<()> {
    let rt = open()?;
    for len in [1, 1024, 1025, 100_003] {
        let ptx = format!("{VARIABLES}\n.global .align 4 .u32 table[{len}];");
        let (table, mut found) = (rt.load_ptx(&ptx)?.variable::<u32>("table")?, Vec::new());
        for seed in 0..3 {
            table.set(&pattern(len, seed))?;
            found.extend(rt.devices().iter().map(|device| (seed, table.get(device))));
        }
        let refusal = message(rt.record(|| table.set(&pattern(len, 3))));
        assert!(refusal.contains("while a step is being recorded"), "{refusal}");
        for (seed, elements) in found {
            assert!(elements.wait()? == pattern(len, seed), "{len} elements");
        }
        assert_eq!(rt.traffic().from_host(0) > 0, len > 1024, "only a long one takes the ring");
    }
    Ok(())
}

fn a_variable_that_makes_no_sense_is_refused() -> Result<()> {
    let (rt, other) = (open()?, Runtime::open("sim:1")?);
    let module = rt.load_ptx(VARIABLES)?;
    let weights = module.variable::<u32>("weights")?;
    for (message, expected) in [
        (message(module.variable::<u32>("w")), "no variable `w`; it has: launches, weights"),
        (message(module.variable::<u64>("weights")), "12 bytes, which are not whole elements of 8"),
        (message(weights.set(&[1, 2])), "`weights` has 3 elements, not 2"),
        (message(weights.get(&other.devices()[0]).wait()), "belongs to another runtime"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(weights.get(&rt.devices()[0]).wait()?, [1, 2, 3]);
    Ok(())
}

fn a_skipped_kernel_poisons_the_variables_that_it_may_write() -> Result<()> {
    let rt = open()?;
    let (module, device) = (rt.load_ptx(VARIABLES)?, &rt.devices()[0]);
    let (launches, buffer) = (module.variable::<u32>("launches")?, device.zeros::<u32>(4)?);
    device.run::<_, ()>(buffer.overwrite(), |_, _| anyhow::bail!("no input"))?;
    let arguments = (buffer.read().slice(..3), buffer.overwrite().slice(3..));
    // SAFETY: it reads three words and writes one.
    unsafe { device.launch(&module.kernel("weigh")?, Grid::new(1, 1), arguments)? };
    assert!(message(launches.get(device).wait()).contains("no input"));
    assert_eq!(module.variable::<u32>("weights")?.get(device).wait()?, [1, 2, 3]);
    launches.set(&[5])?;
    assert_eq!(launches.get(device).wait()?, [5]);
    Ok(())
}

fn a_cubin_and_a_fatbin_run_like_their_ptx() -> Result<()> {
    require(!support::is_simulated(), "needs a GPU")?;
    let rt = open()?;
    for kind in ["cubin", "fatbin"] {
        let binary =
            nvcc::compile(VARIABLES, "ptx", kind, rt.devices()[0].info().compute_capability);
        require(!matches!(&binary, Err(error) if error.kind() == NotFound), "needs nvcc")?;
        use_variables(&rt, &rt.load_binary(&binary?)?)?;
    }
    Ok(())
}

fn compile(rt: &Runtime, source: &str, options: &[&str]) -> Result<multigpu::Result<Module>> {
    let module = rt.load_source(source, options);
    require(!matches!(module, Err(Error::NoCompiler)), "needs NVRTC")?;
    Ok(module)
}

fn source_is_compiled_with_its_options() -> Result<()> {
    let source = r#"template <int N> __device__ float power(float x) { return x * power<N - 1>(x); }
        template <> __device__ float power<0>(float) { return 1; }
        extern "C" __global__ void raise(float* x) { x[threadIdx.x] = power<POWER>(x[threadIdx.x]); }"#;
    let rt = open()?;
    let raise = compile(&rt, source, &["-DPOWER=3"])??.kernel("raise")?;
    let array = rt.scatter(&[1f32, 2.0, 3.0, 4.0, 5.0])?;
    // SAFETY: there is a thread for each element.
    unsafe { array.launch_each(&raise, |shard| (Grid::new(1, shard.len()), (shard.write(),)))? };
    assert_eq!(array.gather().wait()?, [1.0, 8.0, 27.0, 64.0, 125.0]);
    Ok(())
}

fn source_that_does_not_compile_gives_the_compilers_log() -> Result<()> {
    let rt = open()?;
    let log = message(compile(&rt, "\n__global__ void f() { missing(); }", &[])?);
    assert!(log.contains("source.cu(2)") && log.contains("missing"), "{log}");
    assert!(message(compile(&rt, "", &["--no-such-option"])?).contains("--no-such-option"));
    Ok(())
}
