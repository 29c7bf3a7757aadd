//! Each operation of the C interface beside the Rust one, which must give the same result.

mod callbacks;
mod header;
mod pair;
mod setup;

use std::iter::zip;
use std::ptr::null;

use anyhow::{Context, Result, ensure};
use multigpu::Split;
use multigpu::algorithm::sort;
use multigpu::collective::{Op, all_gather, all_reduce, all_to_all, reduce_scatter, shift};
use multigpu::topology::Route;

use crate::table::{self, count, figure, ratios};
use header::*;
use pair::{Handle, Pair, check, output};

/// Of each shard.
const LENGTHS: [usize; 3] = [19, 300_007, 7_500_001];

/// Each operation, with its seconds through C and through Rust.
type Times = Vec<(&'static str, (f64, f64))>;

pub fn run() -> Result<()> {
    if table::is_child() {
        let pair = Pair::open("0/4")?;
        ensure!(pair.rust.route(0, 1)?.route() == Route::Staged, "the route is not staged");
        return report(&pair, "0/4, staged");
    }
    figure("ratios to Rust, with shards of these lengths", LENGTHS.map(count).join("; "), None);
    for spec in ["0", "0/4"] {
        let pair = Pair::open(spec)?;
        report(&pair, spec)?;
        setup::run(&pair, spec)?;
    }
    table::under("env MULTIGPU_STAGED=1", "c")
}

fn report(pair: &Pair, place: &str) -> Result<()> {
    let times = LENGTHS.iter().map(|&len| on_arrays(pair, len)).collect::<Result<Vec<_>>>()?;
    for (index, (name, _)) in times[0].iter().enumerate() {
        let times = Vec::from_iter(times.iter().map(|it| it[index].1));
        ratios(format!("{name} from C, on {place}"), &times, None);
    }
    callbacks::run(pair, place)
}

fn on_arrays(pair: &Pair, len: usize) -> Result<Times> {
    let (rt, devices) = (&pair.rust, pair.rust.devices().len());
    let mut random = fastrand::Rng::with_seed(1);
    let words = Vec::from_iter((0..devices * len).map(|_| random.u32(..)));
    let (mut from, to) = (pair.zeros(words.len())?, pair.zeros(devices * words.len())?);
    let (whole, mut times) = (from.whole, Times::new());
    let mut note = |name, seconds: Result<_>| {
        times.push((name, seconds.and_then(|it| to.check_equal().map(|()| it)).context(name)?));
        to.clear()
    };

    // SAFETY: these take handles and numbers only.
    let in_c = || unsafe {
        let array = Handle(output(|it| multigpu_create_sharded(pair.c.0, U32, whole.len, 1, it))?);
        let view = output(|it| multigpu_whole(array.0, WRITE, it))?;
        check(multigpu_wait(output(|it| multigpu_ready(&view, it))?, -1.0))
    };
    let in_rust = || rt.sharded_zeros::<u32>(&Split::even(), whole.len)?.read().ready().wait();
    note("zeros", pair.time(in_c, in_rust))?;

    // SAFETY: the view is as long as the words.
    let upload = || check(unsafe { multigpu_upload(&whole, words.as_ptr()) });
    note("upload", pair.time(upload, || from.rust.write().upload(&words)))?;
    let mut hosts = [(); 2].map(|()| vec![1; words.len()]);
    let [from_c, from_rust] = &mut hosts;
    // SAFETY: as above.
    let download = || check(unsafe { multigpu_download(&whole, from_c.as_mut_ptr()) });
    note("download", pair.time(download, || from.rust.read().download_into(from_rust)))?;
    ensure!(hosts.iter().all(|it| *it == words), "wrong elements came back");

    // SAFETY: the result has the view's type.
    let sum = || output(|it| unsafe { multigpu_fold(SUM, &whole, it) });
    note("sum", pair.time(sum, || from.rust.sum().wait()))?;
    // SAFETY: as above.
    let dot = || output(|it| unsafe { multigpu_dot(&whole, &whole, it) });
    note("dot", pair.time(dot, || from.rust.dot(&from.rust).wait()))?;
    // SAFETY: it takes views only.
    let copy = || check(unsafe { multigpu_copy(&whole, &View { len: whole.len, ..to.whole }) });
    let start = to.rust.write().slice(..whole.len);
    note("copy", pair.time(copy, || rt.copy(from.rust.read(), start)))?;

    // A collective's targets are the starts of the shards of `to`, with these lengths.
    type InC<'a> = &'a dyn Fn(&Parts) -> std::ffi::c_int;
    type InRust<'a> = &'a dyn Fn(&[multigpu::View<'_, u32>]) -> multigpu::Result<()>;
    let mut collective = |name, lengths: &[usize], c: InC<'_>, rust: InRust<'_>| {
        let views = Vec::from_iter(zip(&to.shards, lengths).map(|(&it, &len)| View { len, ..it }));
        let (from, from_count, to_count) = (from.shards.as_ptr(), devices, devices);
        let parts = Parts { from, from_count, to: views.as_ptr(), to_count };
        let targets = zip(to.rust.shards(), lengths).map(|(it, &len)| it.write().slice(..len));
        let targets = Vec::from_iter(targets);
        note(name, pair.time(|| check(c(&parts)), || rust(&targets)))
    };
    let (sources, same) = (&from.rust, vec![len; devices]);
    let shares = Split::even().lengths(len, devices)?;
    let (counts, taken) = (vec![&shares; devices], shares.iter().map(|it| devices * it));
    let flat_counts = shares.repeat(devices);
    // SAFETY: each list has a view for each device, and there is a count for each pair.
    unsafe {
        collective("shift", &same, &|it| multigpu_shift(it, 1), &|to| shift(sources, to, 1))?;
        collective(
            "all-gather",
            &vec![words.len(); devices],
            &|it| multigpu_all_gather(it),
            &|to| all_gather(sources, to),
        )?;
        collective(
            "all-to-all",
            &Vec::from_iter(taken),
            &|it| multigpu_all_to_all(it, flat_counts.as_ptr()),
            &|to| all_to_all(sources, to, &counts),
        )?;
        collective("all-reduce", &same, &|it| multigpu_all_reduce(SUM, it), &|to| {
            all_reduce(Op::Sum, sources, to)
        })?;
        collective("reduce-scatter", &shares, &|it| multigpu_reduce_scatter(SUM, it), &|to| {
            reduce_scatter(Op::Sum, sources, to)
        })?;
    }

    let key = Key { kind: U32, offset: 0, descending: false, dropped: null() };
    // SAFETY: the key is the whole record.
    let in_c = || upload().and_then(|()| output(|it| unsafe { multigpu_sort(from.c.0, &key, it) }));
    let in_rust = || {
        from.rust.write().upload(&words)?;
        Ok(sort(&mut from.rust, multigpu::algorithm::Key::<u32>::whole())?.dropped)
    };
    note("upload and sort", pair.time(in_c, in_rust))?;
    from.check_equal().map(|()| times)
}
