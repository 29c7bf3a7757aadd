//! Sorts equal the standard library's stable sort.

use std::cmp::Ordering;

use anyhow::{Context, Result, ensure};
use bytemuck::{bytes_of, cast_slice, pod_read_unaligned};
use fastrand::Rng;
use multigpu::algorithm::{Key, Records, locate, sort, sort_shards, sort_split};
use multigpu::sim::{Call, Fault, Simulator};
use multigpu::{Error, Number, Options, Runtime, Sharded, Split};

use crate::support::{self, executable, message, open, open_several, open_with, pattern, spec_of};

tests![
    random_arrays_equal_the_stable_sort,
    many_tiles_are_sorted_at_every_size_of_record,
    an_array_may_have_many_shards_on_each_device,
    floats_are_in_total_order,
    classes_are_reported_and_other_keys_are_located,
    a_record_crosses_at_most_one_link_and_none_within_shards,
    shards_follow_their_weights,
    the_array_is_left_as_it_was_if_memory_runs_out,
    the_array_is_left_as_it_was_if_a_kernel_cannot_be_loaded,
    many_shards_need_little_room_to_find_their_cuts,
    a_key_or_a_companion_that_does_not_fit_is_refused,
    more_than_four_gibielements_are_sorted,
    the_particles_example_fits_its_law_on_any_devices,
];

/// A number, and how the host orders it.
trait Ordered: Number {
    fn order(&self, other: &Self) -> Ordering;

    fn from_bits(bits: u64) -> Self {
        pod_read_unaligned(&bits.to_le_bytes()[..size_of::<Self>()])
    }
}

macro_rules! ordered {
    ($($number:ty => $order:ident),*) => {$(
        impl Ordered for $number {
            fn order(&self, other: &Self) -> Ordering {
                self.$order(other)
            }
        }
    )*};
}
ordered!(u32 => cmp, i32 => cmp, u64 => cmp, i64 => cmp, f32 => total_cmp, f64 => total_cmp);

fn key_bits(random: &mut Rng, len: usize) -> Vec<u64> {
    let (shape, base, mask) = (random.u8(..7), random.u64(..), random.u64(..) & random.u64(..));
    let bits = |index: u64| match shape {
        0 => base,
        1 => index * 3,
        2 => random.i64(-1..3) as u64,
        3 => random.u64(..) >> random.u32(..64),
        4 => base.wrapping_add(random.u64(..300)),
        5 => random.u64(..) & mask,
        _ => random.u64(..),
    };
    (0..len as u64).map(bits).collect()
}

/// Sorts records of `words` with a companion, in shards of these lengths.
fn check<K: Ordered>(
    rt: &Runtime,
    random: &mut Rng,
    words: usize,
    lengths: &[usize],
) -> Result<()> {
    let (key_words, len) = (size_of::<K>() / 4, lengths.iter().sum());
    let words = words.max(key_words);
    let at = random.usize(..=words - key_words);
    let keys: Vec<K> = key_bits(random, len).into_iter().map(K::from_bits).collect();
    let mut records = pattern(len * words, 7);
    for (record, key) in records.chunks_mut(words).zip(&keys) {
        bytemuck::cast_slice_mut(&mut record[at..][..key_words]).copy_from_slice(bytes_of(key));
    }

    let mut key = Key::<K>::at(4 * at, 4 * words);
    let (is_descending, within_shards) = (random.bool(), random.u8(..4) == 0);
    key = if is_descending { key.descending() } else { key };
    let dropped = (len > 0 && random.bool()).then(|| [(); 2].map(|()| keys[random.usize(..len)]));
    key = dropped.map_or(key, |[first, last]| key.dropping(first..=last));
    let is_kept = |&index: &usize| {
        let is_in = |[first, last]: [K; 2]| {
            keys[index].order(&first).is_ge() && keys[index].order(&last).is_le()
        };
        !dropped.is_some_and(is_in)
    };

    let ranges = support::end_to_end(lengths);
    let mut expected = Vec::new();
    let whole = 0..len;
    for range in if within_shards { &ranges[..] } else { std::slice::from_ref(&whole) } {
        let mut indices: Vec<usize> = range.clone().filter(is_kept).collect();
        indices.sort_by(|&a, &b| {
            if is_descending { keys[b].order(&keys[a]) } else { keys[a].order(&keys[b]) }
        });
        expected.extend(indices);
    }

    let mut array =
        support::sharded(rt, &records, &Vec::from_iter(lengths.iter().map(|len| len * words)))?;
    let mut indices = support::sharded(rt, &Vec::from_iter(0..len), lengths)?;
    let both = Records::in_rows(&mut array, words).with(&mut indices);
    let dropped = match within_shards {
        true => sort_shards(both, key)?.iter().map(|it| it.dropped).sum(),
        false => sort(both, key)?.dropped,
    };
    ensure!(dropped == len - expected.len(), "{dropped} were dropped");
    ensure!(indices.gather().wait()? == expected, "the companion is wrong");
    let sorted = expected.iter().flat_map(|index| &records[index * words..][..words]);
    ensure!(array.gather().wait()?.iter().eq(sorted), "the records are wrong");
    let lengths: Vec<usize> = indices.iter().map(|shard| shard.len()).collect();
    let even = Split::even().lengths(expected.len(), lengths.len())?;
    ensure!(within_shards || lengths == even, "the shards have {lengths:?} records");
    Ok(())
}

type Check = fn(&Runtime, &mut Rng, usize, &[usize]) -> Result<()>;
const CHECKS: [Check; 6] =
    [check::<u32>, check::<i32>, check::<f32>, check::<u64>, check::<i64>, check::<f64>];

fn random_arrays_equal_the_stable_sort() -> Result<()> {
    let counts: &[usize] = if support::is_sanitized() { &[3] } else { &[1, 2, 3, 4, 5, 6, 7, 8] };
    for &devices in counts {
        let rt = open_with(Options::new().staged(devices % 3 == 0), &spec_of(devices))?;
        for case in 0..24 {
            let mut random = Rng::with_seed((100 * devices + case) as u64);
            let mut length = || match random.u8(..8) {
                0 => 0,
                1 => random.usize(..3),
                2 => random.usize(3060..3080),
                3 => random.usize(1022..1027),
                _ if case % 4 == 0 => random.usize(..300),
                _ => random.usize(..3000 + 6000 / devices),
            };
            let lengths: Vec<usize> = (0..devices).map(|_| length()).collect();
            let words = if random.bool() { random.usize(1..=4) } else { random.usize(1..=32) };
            CHECKS[case % 6](&rt, &mut random, words, &lengths)
                .with_context(|| format!("case {case} on {devices} devices"))?;
        }
    }
    Ok(())
}

fn many_tiles_are_sorted_at_every_size_of_record() -> Result<()> {
    let rt = open()?;
    let len = if support::is_simulated() || support::is_sanitized() { 70_001 } else { 1_500_001 };
    let mut lengths = vec![len / 20; rt.devices().len()];
    lengths[0] = len;
    for (case, words) in [1, 2, 3, 4, 5, 4].into_iter().enumerate() {
        CHECKS[case](&rt, &mut Rng::with_seed(case as u64), words, &lengths)
            .with_context(|| format!("case {case}"))?;
    }
    Ok(())
}

/// More runs than one launch merges, and more boundaries than one launch samples.
fn an_array_may_have_many_shards_on_each_device() -> Result<()> {
    let rt = open()?;
    for case in 0..if support::is_sanitized() { 2 } else { 12 } {
        let mut random = Rng::with_seed(case as u64);
        let lengths = Vec::from_iter((0..9 + case).map(|_| random.usize(..5000)));
        CHECKS[case % 6](&rt, &mut random, 1 + case % 5, &lengths)
            .with_context(|| format!("case {case}"))?;
    }
    Ok(())
}

fn floats_are_in_total_order() -> Result<()> {
    let sorted = [-f32::NAN, f32::NEG_INFINITY, -1.0, -0.0, 0.0, 1e-45, f32::INFINITY, f32::NAN];
    let rt = open()?;
    let mut array = rt.scatter(&[4, 7, 3, 0, 6, 2, 5, 1].map(|index| sorted[index]))?;
    sort(&mut array, Key::<f32>::whole())?;
    assert_eq!(cast_slice::<_, u32>(&array.gather().wait()?), cast_slice::<_, u32>(&sorted));
    Ok(())
}

fn classes_are_reported_and_other_keys_are_located() -> Result<()> {
    let rt = open()?;
    let mut near = rt.scatter(&[1, -1, 0, 1, -1, 254, 1])?;
    let classes = sort(&mut near, Key::<i32>::whole().dropping(0..1))?.classes;
    assert_eq!(classes, Some(vec![(-1, 0..2), (1, 2..5), (254, 5..6)]));

    let (mut far, key) = (rt.scatter(&[900u64, 0, 5, 900, 1 << 40])?, Key::whole().descending());
    assert_eq!(sort(&mut far, key)?.classes, None);
    assert_eq!(locate(&far, key, &[u64::MAX, 900, 6, 0])?, [0..0, 1..3, 3..3, 4..5]);
    Ok(())
}

fn a_record_crosses_at_most_one_link_and_none_within_shards() -> Result<()> {
    let rt = open_several(Options::new())?;
    let (len, devices) = (20_000usize, rt.devices().len());
    let between = || {
        let traffic = rt.traffic();
        let pairs = (0..devices).flat_map(|from| (0..devices).map(move |to| (from, to)));
        pairs
            .filter(|(from, to)| from != to)
            .map(|(from, to)| traffic.direct(from, to))
            .sum::<u64>()
    };
    let shard_of = |index: usize| index / len.div_ceil(devices);
    for mask in [0, 3, u32::MAX] {
        let keys: Vec<u32> = pattern(len, 3).into_iter().map(|key| key >> 7 & mask).collect();
        let (mut array, before) = (rt.scatter(&keys)?, between());
        sort_shards(&mut array, Key::<u32>::whole())?;
        rt.synchronize()?;
        assert_eq!(between(), before);

        sort(&mut array, Key::<u32>::whole())?;
        rt.synchronize()?;
        let mut order: Vec<usize> = (0..len).collect();
        order.sort_by_key(|&index| keys[index]);
        let moved = (0..len).filter(|&to| shard_of(order[to]) != shard_of(to)).count();
        assert_eq!(between() - before, 4 * moved as u64, "with the mask {mask}");
    }
    Ok(())
}

fn shards_follow_their_weights() -> Result<()> {
    let rt = open_with(Options::new(), &spec_of(3))?;
    let mut keys = pattern(4000, 1);
    let mut array = rt.scatter(&keys)?;
    sort_split(&mut array, Key::<u32>::whole(), &Split::by_weight([3.0, 0.0, 1.0]))?;
    keys.sort();
    assert!(array.iter().map(|shard| shard.len()).eq([3000, 0, 1000]));
    assert!(array.gather().wait()? == keys);
    Ok(())
}

fn the_array_is_left_as_it_was_if_memory_runs_out() -> Result<()> {
    let keys = pattern(60_000, 2);
    let mut refusals = 0;
    for limit in (300..).step_by(100) {
        let rt = open_with(Options::new().memory_limit(limit << 10), "sim:2")?;
        let mut array = support::sharded(&rt, &keys, &[59_000, 1000])?;
        match sort_split(&mut array, Key::<u32>::whole(), &Split::by_weight([0.0, 1.0])) {
            Err(Error::OutOfMemory { .. }) => refusals += 1,
            outcome => {
                outcome?;
                assert!(refusals >= 3 && array.gather().wait()?.is_sorted());
                break;
            }
        }
        assert!(array.shards()[1].len() == 1000 && array.gather().wait()? == keys);
    }
    Ok(())
}

fn the_array_is_left_as_it_was_if_a_kernel_cannot_be_loaded() -> Result<()> {
    let keys = pattern(4000, 2);
    for nth in 1.. {
        let simulator = Simulator::new(2);
        let rt = support::simulate(Options::new(), &simulator)?;
        let mut array = rt.scatter(&keys)?;
        // The code is the driver's for a lack of memory.
        simulator.inject(Fault::FailCall { call: Some(Call::Load), nth, code: 2 });
        if sort(&mut array, Key::<u32>::whole()).is_ok() {
            assert!(nth > 4 && array.gather().wait()?.is_sorted());
            break;
        }
        assert!(array.gather().wait()? == keys, "load {nth}");
    }
    Ok(())
}

fn many_shards_need_little_room_to_find_their_cuts() -> Result<()> {
    // Each device has eight shards.
    for (len, limit) in [(1024, 256 << 10), (2048, 1536 << 10)] {
        let rt = open_with(Options::new().memory_limit(limit), "sim:4")?;
        let mut array = support::sharded(&rt, &pattern(32 * len, 2), &[len; 32])?;
        sort(&mut array, Key::<u32>::whole())?;
        assert!(array.gather().wait()?.is_sorted());
    }
    Ok(())
}

fn a_key_or_a_companion_that_does_not_fit_is_refused() -> Result<()> {
    let rt = open()?;
    let (mut pairs, mut short) = (rt.scatter(&[[2u32, 1]; 9])?, rt.scatter(&[0u32; 8])?);
    assert!(message(sort(&mut pairs, Key::<u32>::whole())).contains("records of 4 bytes"));
    assert!(message(sort(&mut pairs, Key::<u64>::at(4, 8))).contains("cannot start at byte 4"));
    let both = Records::new(&mut pairs).with(&mut short);
    assert!(message(sort(both, Key::<u32>::at(0, 8))).contains("a companion's shards"));
    assert!(
        message(sort(&mut rt.scatter(&[[0u8; 6]])?, Key::<u32>::at(0, 6)))
            .contains("multiple of 4")
    );
    Ok(())
}

fn more_than_four_gibielements_are_sorted() -> Result<()> {
    const LEN: usize = (1 << 32) + 5;
    support::require_plain_gpu()?;
    let rt = open_with(Options::new(), "0")?;
    support::require(rt.devices()[0].memory()?.available > 48 << 30, "needs 48 GiB")?;
    let mut array: Sharded<u32> = rt.sharded_zeros(&Split::even(), LEN)?;
    for (index, key) in [(0, 70_000), (1 << 31, 3), (1 << 32, 500), (LEN - 1, 2)] {
        array.write().slice(index..=index).upload(&[key])?;
    }
    sort(&mut array, Key::<u32>::whole())?;
    assert_eq!(array.read().slice(LEN - 5..).download().wait()?, [0, 2, 3, 500, 70_000]);
    assert_eq!(array.sum().wait()?, 70_505);
    Ok(())
}

/// The chance that `n` uniforms on [0, 1) sum to at most 10.
fn irwin_hall(n: i32) -> f64 {
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let term =
        |k: i32| (-1f64).powi(k) * f64::from(10 - k).powi(n) / factorial(k) / factorial(n - k);
    if n <= 10 { 1.0 } else { (0..10).map(term).sum() }
}

fn the_particles_example_fits_its_law_on_any_devices() -> Result<()> {
    let count = if support::is_simulated() { 12_000 } else { 2_500_000 };
    let run = |devices| -> Result<String> {
        let mut command = executable("examples/particles")?;
        let output =
            command.env("MULTIGPU_DEVICES", spec_of(devices)).arg(count.to_string()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    };
    let printed = run(1)?;
    for devices in if support::is_simulated() { (2..=8).collect() } else { vec![3, 8] } {
        assert_eq!(run(devices)?, printed, "on {devices} devices");
    }

    let (mut total, mut steps_in_all, mut chi_squared, mut bins) = (0.0, 0.0, 0.0, 0.0);
    for line in printed.lines() {
        let (steps, found) = line.split_once(' ').context("two columns")?;
        let (steps, found): (i32, f64) = (steps.parse()?, found.parse()?);
        let expected = f64::from(count) * (irwin_hall(steps - 1) - irwin_hall(steps));
        (total, steps_in_all) = (total + found, steps_in_all + found * f64::from(steps));
        if expected > 10.0 {
            (chi_squared, bins) = (chi_squared + (found - expected).powi(2) / expected, bins + 1.0);
        }
    }
    assert_eq!(total, f64::from(count));
    // Both bounds are four standard deviations.
    assert!((steps_in_all / total - 20.667).abs() < 4.0 * 2.63 / total.sqrt());
    assert!(bins > 10.0 && chi_squared < bins + 4.0 * f64::sqrt(2.0 * bins), "{chi_squared}");
    Ok(())
}
