//! Reading publishes in place, and writing deliveries.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use leveret::amqp091::frame::{ContentHeader, Frame, FrameType, PublishMethod};
use leveret::front::Output;
use leveret::message::{Message, Parts, Properties, Traits};

use crate::rig::wire::{self, FRAME_MAX, PERSISTENT};
use crate::{BATCH, BODY_SIZES};

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("framing");
    group.throughput(Throughput::Elements(BATCH as u64));
    for size in BODY_SIZES {
        let body = &vec![7; size];
        group.bench_function(BenchmarkId::new("read", size), |bencher| {
            let input = wire::publish("amq.direct", "orders", PERSISTENT, body).repeat(BATCH);
            bencher.iter(|| read(black_box(&input)));
        });
        group.bench_function(BenchmarkId::new("write", size), |bencher| {
            let (traits, route) = (Traits::default(), b"\x0aamq.direct\x06orders");
            let message = Message::copied(Parts { traits, route, properties: PERSISTENT, body });
            let mut output = Output::new(FRAME_MAX);
            bencher.iter(|| {
                for tag in 0..BATCH as u64 {
                    output.deliver(1, b"\x06worker", tag, false, &message, None);
                }
                output.advance(black_box(&output).len());
            });
        });
    }
}

fn read(mut input: &[u8]) {
    while let Some(frame) = Frame::read(&mut input, FRAME_MAX).unwrap() {
        match frame.kind {
            FrameType::Method => _ = black_box(PublishMethod::parse(frame.arguments()).unwrap()),
            FrameType::Header => {
                let header = ContentHeader::parse(frame.payload).unwrap();
                black_box(Properties::parse(header.properties).unwrap().traits());
            }
            FrameType::Body | FrameType::Heartbeat => _ = black_box(frame.payload),
        }
    }
}
