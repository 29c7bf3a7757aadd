//! Records migrate, are appended and rebalanced, summed and counted.

use std::assert_matches;

use anyhow::Result;
use multigpu::algorithm::{
    Key, Prefix, Records, append, append_output, histogram, migrate, prefix_sum, rebalance,
};
use multigpu::{Element, Error, Options, Sharded, Split};

use crate::support::{message, open, open_with, pattern, sharded, spec_of};

tests![
    records_migrate_to_the_shards_that_they_name,
    rebalancing_keeps_the_order_and_moves_only_what_it_must,
    records_are_appended_from_the_host_and_from_kernels,
    growing_past_the_memory_leaves_the_array_as_it_was,
    running_sums_cross_shards,
    a_histogram_counts_between_its_edges,
];

fn shards<T: Element>(array: &Sharded<T>) -> Result<Vec<Vec<T>>> {
    array.iter().map(|shard| Ok(shard.download().wait()?)).collect()
}

fn records_migrate_to_the_shards_that_they_name() -> Result<()> {
    let rt = open_with(Options::new(), &spec_of(3))?;
    let records: Vec<[i32; 2]> =
        pattern(9000, 1).into_iter().map(|it| [(it >> 9) as i32 % 4 - 1, it as i32]).collect();
    let (mut array, key) = (sharded(&rt, &records, &[5000, 0, 4000])?, Key::<i32>::at(0, 8));
    assert!(message(migrate(&mut array, key)).contains("key is -1, and the last shard is 2"));
    assert!(array.gather().wait()? == records);

    let bound_for = |shard| Vec::from_iter(records.iter().copied().filter(|it| it[0] == shard));
    assert_eq!(migrate(&mut array, key.dropping(..0))?, bound_for(-1).len());
    assert!(shards(&array)? == [0, 1, 2].map(bound_for));
    rt.synchronize()?;
    let strays = records[..5000].iter().filter(|record| record[0] == 1).count();
    assert_eq!(rt.traffic().direct(0, 1), 8 * strays as u64);
    Ok(())
}

fn rebalancing_keeps_the_order_and_moves_only_what_it_must() -> Result<()> {
    let rt = open_with(Options::new(), &spec_of(3))?;
    let mut array = sharded(&rt, &[1u32, 2, 3, 4, 5, 6], &[5, 0, 1])?;
    let mut names = sharded(&rt, &[10u64, 20, 30, 40, 50, 60], &[5, 0, 1])?;
    rebalance(Records::new(&mut array).with(&mut names), &Split::even())?;
    assert_eq!(shards(&array)?, [[1, 2], [3, 4], [5, 6]]);
    assert_eq!(shards(&names)?, [[10, 20], [30, 40], [50, 60]]);
    assert_eq!([(0, 1), (0, 2), (2, 1)].map(|(a, b)| rt.traffic().direct(a, b)), [24, 12, 0]);

    rebalance(&mut array, &Split::by_weight([0.0, 1.0, 2.0]))?;
    assert_eq!(shards(&array)?, [vec![], vec![1, 2], vec![3, 4, 5, 6]]);
    Ok(())
}

fn records_are_appended_from_the_host_and_from_kernels() -> Result<()> {
    let rt = open_with(Options::new(), &spec_of(2))?;
    let mut array = rt.scatter::<u32>(&[])?;
    append(&mut array, &[1], &Split::even())?;
    append(&mut array, &[2, 3, 4], &Split::even())?;
    assert_eq!(shards(&array)?, [[1, 2], [3, 4]]);

    let (mut born, counts) = (rt.scatter(&[5u32, 6, 7, 8])?, rt.scatter(&[3u64, 0])?);
    assert!(message(append_output(&mut array, &mut born, &counts)).contains("room for 2 records"));
    counts.overwrite().upload(&[1, 2])?;
    assert_eq!(append_output(&mut array, &mut born, &counts)?, 3);
    assert_eq!(shards(&array)?, [vec![1, 2, 5], vec![3, 4, 7, 8]]);
    assert_eq!(counts.gather().wait()?, [0, 0]);
    Ok(())
}

fn growing_past_the_memory_leaves_the_array_as_it_was() -> Result<()> {
    let rt = open_with(Options::new().memory_limit(1 << 20), "sim:2")?;
    let values = pattern(300_000, 1);
    let mut array = rt.scatter(&values)?;
    let counts = rt.scatter(&[1u64, 1])?;
    for outcome in [
        append(&mut array, &values, &Split::even()),
        rebalance(&mut array, &Split::by_weight([0.0, 1.0])),
        append_output(&mut array, &mut rt.scatter(&[1u32, 2])?, &counts).map(drop),
    ] {
        assert_matches!(outcome, Err(Error::OutOfMemory { .. }));
    }
    assert!(shards(&array)? == [&values[..150_000], &values[150_000..]]);
    assert_eq!(counts.gather().wait()?, [1, 1]);
    Ok(())
}

fn running_sums_cross_shards() -> Result<()> {
    let rt = open()?;
    for len in [0, 1, 3, 2048, 30_001] {
        let values = pattern(len, 1);
        let mut sums = vec![0u32];
        values.iter().for_each(|value| sums.push(value.wrapping_add(sums[sums.len() - 1])));
        for (prefix, expected) in
            [(Prefix::Exclusive, &sums[..len]), (Prefix::Inclusive, &sums[1..])]
        {
            let array = rt.scatter(&values)?;
            assert_eq!(prefix_sum(&array, prefix)?.download().wait()?, [sums[len]]);
            assert!(array.gather().wait()? == expected, "{prefix:?} of {len}");
        }
    }
    let (halves, signed) = (rt.scatter(&[0.5f64; 5000])?, rt.scatter(&[-3i64, 1, -1])?);
    prefix_sum(&halves, Prefix::Inclusive)?;
    prefix_sum(&signed, Prefix::Inclusive)?;
    assert!(halves.gather().wait()?.into_iter().eq((1..=5000).map(|it| f64::from(it) / 2.0)));
    assert_eq!(signed.gather().wait()?, [-3, -2, -3]);
    Ok(())
}

fn a_histogram_counts_between_its_edges() -> Result<()> {
    let rt = open()?;
    for (len, edges) in [(0, 2), (1, 0), (20_001, 7), (20_001, 5000)] {
        let (keys, mut edges) = (pattern(len, 1), pattern(edges, 2));
        edges.sort();
        let mut expected = vec![0; edges.len() + 1];
        for key in keys.iter().filter(|&&key| key >= 1 << 28) {
            expected[edges.partition_point(|edge| edge <= key)] += 1;
        }
        let key = Key::whole().descending().dropping(..1 << 28);
        assert!(histogram(&rt.scatter(&keys)?, key, &edges)? == expected, "{len} keys");
    }
    let array = rt.scatter(&[-1.0f64, 1.0, f64::NAN])?;
    assert_eq!(histogram(&array, Key::whole(), &[-1.0, 1.0, 2.0])?, [0, 1, 1, 1]);
    assert!(message(histogram(&array, Key::whole(), &[2.0, 1.0])).contains("must not descend"));
    Ok(())
}
