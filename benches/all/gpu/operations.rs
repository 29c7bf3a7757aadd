//! Each operation and its wait, beside the plain way of doing it in PyTorch, on lengths that nothing
//! was tuned on. A line has the ratio and our time for each length.

use std::time::Instant;

use anyhow::{Result, ensure};
use multigpu::algorithm::{
    Key, Prefix, append, append_output, histogram, locate, migrate, prefix_sum, rebalance, sort,
    sort_shards,
};
use multigpu::collective::{
    Halo, Op, all_gather, all_reduce, all_to_all, broadcast, gather, reduce, reduce_scatter,
    scatter, shift,
};
use multigpu::{Buffer, Options, Rows, Runtime, Sharded, Split};
use rayon::prelude::*;

use super::pytorch;
use crate::table::{count, figure, ratios};
use crate::timing::middle;

pub const LENGTHS: [usize; 4] = [19, 300_007, 30_000_001, 300_000_007];
const DEVICES: usize = 4;
/// The rows of the pitched copy have up to this many elements, and twice as many lie between their starts.
const ROW: usize = 37;

/// For each length, each operation with its name in PyTorch's list, and its seconds.
type Times = Vec<(&'static str, String, f64)>;

pub fn run() -> Result<()> {
    let word = |index: usize| (index as u32).wrapping_mul(0x9e37_79b1) >> 2;
    let words: Vec<u32> = (0..LENGTHS[LENGTHS.len() - 1]).into_par_iter().map(word).collect();
    figure("ratios to PyTorch, at these lengths", LENGTHS.map(count).join("; "), None);
    for spec in ["0", "0/4"] {
        let rt = Runtime::open(spec)?;
        report(spec, LENGTHS.map(|len| on_arrays(&rt, &words[..len])))?;
        report(spec, LENGTHS.map(|len| on_records(&rt, &words[..len])))?;
    }
    for (route, staged) in [("direct", false), ("staged", true)] {
        let rt = Options::new().staged(staged).open("0/4")?;
        let parts = LENGTHS.map(|len| &words[..(len / DEVICES.pow(2)).max(1) * DEVICES]);
        report(&format!("0/4, {route}"), parts.map(|words| between_devices(&rt, words, route)))?;
    }
    Ok(())
}

fn report(place: &str, times: [Result<Times>; LENGTHS.len()]) -> Result<()> {
    let times = times.into_iter().collect::<Result<Vec<_>>>()?;
    for (index, (name, ..)) in times[0].iter().enumerate() {
        let pairs = times.iter().map(|it| Ok((it[index].2, pytorch()?.get(&it[index].1)?)));
        ratios(format!("{name}, on {place}"), &pairs.collect::<Result<Vec<_>>>()?, Some(1.0));
    }
    Ok(())
}

/// As in `pytorch.py`: the median of up to 25 runs, after one that warms up.
fn time<T>(
    rt: &Runtime,
    mut prepare: impl FnMut() -> multigpu::Result<T>,
    mut work: impl FnMut(&mut T) -> multigpu::Result<()>,
) -> Result<f64> {
    let mut times = Vec::new();
    while times.len() < 2 || times.len() < 26 && times[1..].iter().sum::<f64>() < 0.1 {
        let mut input = prepare()?;
        rt.synchronize()?;
        let start = Instant::now();
        work(&mut input)?;
        rt.synchronize()?;
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(middle(&mut times[1..]))
}

fn total(words: &[u32]) -> u32 {
    words.par_iter().copied().reduce(|| 0, u32::wrapping_add)
}

fn twin_of(rt: &Runtime, array: &Sharded<u32>) -> multigpu::Result<Sharded<u32>> {
    let twin = array.zeros_like()?;
    rt.copy(array.read(), twin.overwrite()).map(|()| twin)
}

fn on_arrays(rt: &Runtime, words: &[u32]) -> Result<Times> {
    let (len, sum, mut times) = (words.len(), total(words), Times::new());
    let mut note =
        |name, seconds| times.push((name, format!("{name} {len} {}", rt.devices().len()), seconds));
    let plain = |work: &mut dyn FnMut() -> multigpu::Result<()>| time(rt, || Ok(()), |()| work());
    let (array, mut host) = (rt.scatter(words)?, vec![1; len]);
    let twin = || twin_of(rt, &array);

    // Zeros are written only when they are first needed.
    note(
        "zeros",
        plain(&mut || {
            rt.sharded_zeros::<u32>(&Split::even(), len).map(|it| drop(it.read().ready()))
        })?,
    );
    note("upload", plain(&mut || array.overwrite().upload(words))?);
    note("download", plain(&mut || array.read().download_into(&mut host))?);
    ensure!(host == words, "wrong data arrived");
    let mut found = 0;
    note("sum", plain(&mut || array.sum().wait().map(|it| found = it))?);
    ensure!(found == sum, "a wrong sum");
    note("dot", plain(&mut || array.dot(&array).wait().map(|it| found = it))?);
    ensure!(
        found == words.par_iter().map(|it| it.wrapping_mul(*it)).reduce(|| 0, u32::wrapping_add)
    );

    note("prefix sum", time(rt, twin, |it| prefix_sum(it, Prefix::Inclusive).map(drop))?);
    ensure!(prefix_sum(&twin()?, Prefix::Inclusive)?.download().wait()? == [sum], "a wrong total");
    let (edges, mut counts) = (Vec::from_iter((0..64u32).map(|edge| edge << 24)), Vec::new());
    note(
        "histogram",
        plain(&mut || histogram(&array, Key::whole(), &edges).map(|it| counts = it))?,
    );
    ensure!(
        counts[1] as usize == words.par_iter().filter(|&&it| it < 1 << 24).count(),
        "a wrong count"
    );

    let width = len.isqrt() / 4;
    let halo = Halo::periodic(1, width);
    note("halo", plain(&mut || halo.exchange(&array).map(drop))?);
    let top = halo.exchange(&array)?.swap_remove(rt.devices().len()).window().download().wait()?;
    ensure!(top == [&words[len - width..], &words[..2 * width]].concat(), "a wrong halo");

    let shard = &array.shards()[0];
    let mut change = |name, work: &dyn Fn(&mut Buffer<u32>) -> multigpu::Result<()>| {
        let prepare = || Ok(twin()?.into_shards().swap_remove(0));
        let seconds = time(rt, prepare, |it| work(it).map(|()| drop(it.read().ready())))?;
        note(name, seconds);
        let mut changed = prepare()?;
        work(&mut changed)?;
        let kept = changed.read().slice(..shard.len()).download().wait()?;
        ensure!(kept == words[..shard.len()], "`{name}` loses elements");
        Ok(changed)
    };
    let longer = shard.len() + shard.len() / 2;
    ensure!(change("resize", &|it| it.resize(longer))?.len() == longer, "a wrong length");
    ensure!(change("move to the host", &|it| it.move_to(None))?.device().is_none(), "a wrong home");

    let row = ROW.min(shard.len() / 2);
    let count = shard.len() / (2 * row);
    let (rows, packed) = (
        Rows { count, len: row, from_pitch: 2 * row, to_pitch: row },
        rt.devices()[0].zeros(count * row)?,
    );
    note("copy rows", plain(&mut || rt.copy_rows(shard.read(), packed.overwrite(), rows))?);
    let wanted = words.chunks(2 * row).take(count).flat_map(|it| &it[..row]);
    ensure!(packed.download().wait()?.iter().eq(wanted), "wrong rows");
    Ok(times)
}

fn on_records(rt: &Runtime, words: &[u32]) -> Result<Times> {
    let (len, devices, key) = (words.len(), rt.devices().len(), Key::<u32>::whole());
    let (array, mut times) = (rt.scatter(words)?, Times::new());
    // Each gives the array as it left it.
    let mut measure =
        |name, of: &Sharded<u32>, work: &dyn Fn(&mut Sharded<u32>) -> multigpu::Result<()>| {
            times.push((
                name,
                format!("{name} {len} {devices}"),
                time(rt, || twin_of(rt, of), work)?,
            ));
            let mut changed = twin_of(rt, of)?;
            anyhow::Ok(work(&mut changed).map(|()| changed)?)
        };
    let is_sorted = |words: Vec<u32>| words.is_sorted();

    let sorted = measure("sort", &array, &|it| sort(it, key).map(drop))?;
    ensure!(
        is_sorted(sorted.gather().wait()?) && sorted.sum().wait()? == total(words),
        "a wrong order"
    );
    let shards = measure("sort shards", &array, &|it| sort_shards(it, key).map(drop))?;
    ensure!(is_sorted(shards.shards()[devices - 1].download().wait()?), "a wrong order");

    let values = &words[..len.min(1000)];
    measure("locate", &sorted, &|it| locate(it, key, values).map(drop))?;
    let below = words.par_iter().filter(|&&it| it < values[7]).count();
    ensure!(locate(&sorted, key, values)?[7].start == below, "a wrong place");

    let owners: Vec<u32> = words.par_iter().map(|word| (word >> 20) % devices as u32).collect();
    let moved = measure("migrate", &rt.scatter(&owners)?, &|it| migrate(it, key).map(drop))?;
    ensure!(is_sorted(moved.gather().wait()?) && moved.len() == len, "wrong shards");

    let uneven = Split::by_weight((1..=devices).map(|weight| weight as f64));
    ensure!(measure("rebalance", &array, &|it| rebalance(it, &uneven))?.gather().wait()? == words);
    let more = &words[..=len / 100];
    let longer = measure("append", &array, &|it| append(it, more, &Split::even()))?;
    ensure!(longer.read().slice(len..).download().wait()? == more, "a wrong end");

    let counts = Vec::from_iter(array.iter().map(|it| it.len() as u64 / 100 + 1));
    let prepare = || Ok((twin_of(rt, &array)?, twin_of(rt, &array)?, rt.scatter(&counts)?));
    let work = |(array, output, counts): &mut (Sharded<u32>, Sharded<u32>, Sharded<u64>)| {
        append_output(array, output, counts).map(drop)
    };
    let (seconds, mut inputs) = (time(rt, prepare, work)?, prepare()?);
    work(&mut inputs)?;
    let end = inputs.0.shards()[0].read().slice(array.shards()[0].len()..).download().wait()?;
    ensure!(end == words[..counts[0] as usize], "a wrong end");
    times.push(("append output", format!("append output {len} {devices}"), seconds));
    Ok(times)
}

fn between_devices(rt: &Runtime, words: &[u32], route: &str) -> Result<Times> {
    let (len, mut times) = (words.len() / DEVICES, Times::new());
    let (parts, wholes) =
        (rt.scatter(words)?, rt.sharded_zeros::<u32>(&Split::even(), DEVICES * words.len())?);
    let starts = |lengths: [usize; DEVICES]| {
        wholes.iter().zip(lengths).map(|(it, len)| it.overwrite().slice(..len))
    };
    let (first, outputs) = (&parts.shards()[0], || starts([len; DEVICES]));
    let counts: [usize; DEVICES] =
        Split::even().lengths(len, DEVICES)?.try_into().expect("one each");

    // Each is checked by the sum of all that it has written.
    let mut measure = |name, copies: u32, of: &[u32], work: &dyn Fn() -> multigpu::Result<()>| {
        wholes.clear()?;
        times.push((name, format!("{name} {len} {route}"), time(rt, || Ok(()), |()| work())?));
        ensure!(
            Sharded::sum(&wholes).wait()? == total(of).wrapping_mul(copies),
            "`{name}` is wrong"
        );
        Ok(())
    };
    measure("copy", 1, &words[..len], &|| {
        rt.copy(first.read(), wholes.shards()[1].overwrite().slice(..len))
    })?;
    measure("broadcast", 4, &words[..len], &|| broadcast(first, outputs()))?;
    measure("shift", 1, words, &|| shift(&parts, outputs(), 1))?;
    measure("scatter", 1, &words[..len], &|| scatter(first, starts(counts)))?;
    measure("gather", 1, words, &|| gather(&parts, &wholes.shards()[0]))?;
    measure("all-gather", 4, words, &|| all_gather(&parts, &wholes))?;
    measure("all-to-all", 1, words, &|| {
        all_to_all(&parts, starts(counts.map(|it| DEVICES * it)), &[counts; DEVICES])
    })?;
    measure("reduce", 1, words, &|| reduce(Op::Sum, &parts, wholes.overwrite().slice(..len)))?;
    measure("reduce-scatter", 1, words, &|| reduce_scatter(Op::Sum, &parts, starts(counts)))?;
    measure("all-reduce", 4, words, &|| all_reduce(Op::Sum, &parts, outputs()))?;
    Ok(times)
}
