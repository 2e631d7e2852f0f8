//! Transient messages from a publisher's bytes, through a queue, to a consumer's bytes.

use criterion::{BenchmarkId, Criterion, Throughput};

use crate::rig::wire::{TRANSIENT, ack, bind, consume, durable_queue, publish};
use crate::{BATCH, BODY_SIZES, exchange, rig_after};

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("queue");
    group.throughput(Throughput::Elements(BATCH as u64));
    for size in BODY_SIZES {
        let batch = publish("", "jobs", TRANSIENT, &vec![7; size]).repeat(BATCH);
        // The first queue takes the peer's shard, so that on two the second is across.
        let setup =
            |no_ack| [durable_queue("near"), durable_queue("jobs"), consume("jobs", no_ack)];

        for (name, shards) in [("auto-ack", 1), ("across-shards", 2)] {
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                let mut rig = rig_after(shards, &setup(true));
                bencher.iter(|| exchange(&mut rig, &batch, BATCH));
            });
        }
        group.bench_function(BenchmarkId::new("ack-each", size), |bencher| {
            let (mut rig, mut tags) = (rig_after(1, &setup(false)), 1..);
            let mut acks = ack(0, false).repeat(BATCH);
            bencher.iter(|| {
                exchange(&mut rig, &batch, BATCH);
                renumber(&mut acks, &mut tags);
                exchange(&mut rig, &acks, 0);
            });
        });
    }

    group.bench_function("fanout-to-10", |bencher| {
        let subscribe = |name: String| {
            [durable_queue(&name), bind("amq.fanout", "", &name), consume(&name, true)]
        };
        let setup: Vec<_> = (0..10).map(|number| number.to_string()).flat_map(subscribe).collect();
        let mut rig = rig_after(1, &setup);
        let batch = publish("amq.fanout", "", TRANSIENT, &[7; 16]).repeat(BATCH / 10);
        bencher.iter(|| exchange(&mut rig, &batch, BATCH));
    });
}

/// Encoding each ack afresh would cost more than the broker's work on it.
fn renumber(acks: &mut [u8], tags: impl Iterator<Item = u64>) {
    const TAG_OFFSET: usize = 11;
    for (ack, tag) in acks.chunks_mut(acks.len() / BATCH).zip(tags) {
        ack[TAG_OFFSET..][..8].copy_from_slice(&tag.to_be_bytes());
    }
}
