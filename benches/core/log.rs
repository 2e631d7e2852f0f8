//! What persistence costs the processor: records, checksums, checkpoints, segments and replay.

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use leveret::store;

use crate::rig::wire::{PERSISTENT, ack, consume, durable_queue, publish, select_confirms};
use crate::{BATCH, BODY_SIZES, exchange, rig_after};

/// Enough for most of it to pass through segments.
const BACKLOG_BYTES: usize = 48 << 20;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("log");
    group.sample_size(20);
    for size in BODY_SIZES {
        let batch = publish("", "jobs", PERSISTENT, &vec![7; size]).repeat(BATCH);
        let after_batches = |batches| {
            let mut rig = rig_after(1, &[durable_queue("jobs"), select_confirms()]);
            (0..batches).for_each(|_| exchange(&mut rig, &batch, 0));
            rig
        };

        group.throughput(Throughput::Elements(BATCH as u64));
        group.bench_function(BenchmarkId::new("confirm-and-ack", size), |bencher| {
            let (mut rig, ack_all) = (after_batches(0), ack(0, true));
            exchange(&mut rig, &consume("jobs", false), 0);
            bencher.iter(|| {
                exchange(&mut rig, &batch, BATCH);
                exchange(&mut rig, &ack_all, 0);
            });
        });
        group.throughput(Throughput::Elements(10 * BATCH as u64));
        group.bench_function(BenchmarkId::new("replay", size), |bencher| {
            let disk = after_batches(10).disk;
            bencher.iter(|| store::recover(&disk, 1).unwrap());
        });

        let batches = BACKLOG_BYTES / batch.len();
        group.throughput(Throughput::Elements((batches * BATCH) as u64));
        group.bench_function(BenchmarkId::new("fill-backlog", size), |bencher| {
            bencher.iter(|| after_batches(batches));
        });
        group.bench_function(BenchmarkId::new("drain-backlog", size), |bencher| {
            bencher.iter_batched_ref(
                || after_batches(batches),
                |rig| exchange(rig, &consume("jobs", true), batches * BATCH),
                BatchSize::PerIteration,
            );
        });
    }
}
