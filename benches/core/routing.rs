//! One message through each type of exchange, with few bindings and with many.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use leveret::message::{Message, Parts, TableBuf, Traits, Value};
use leveret::routing::ExchangeType::{self, Direct, Fanout, Headers, Topic};
use leveret::routing::Matcher;

use crate::rig::wire;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("routing");
    let properties = &[&[0x20, 0][..], &wire::long(&headers(5).0)].concat();
    let traits = Traits::default();
    let message = Message::copied(Parts { traits, route: b"\0\0", properties, body: b"" });
    for kind in [Direct, Fanout, Topic, Headers] {
        for bindings in [10, 10_000] {
            let matcher = matcher(kind, bindings);
            group.bench_function(BenchmarkId::new(kind.name(), bindings), |bencher| {
                bencher.iter(|| {
                    let mut found = 0;
                    matcher.route(black_box(&[b"orders.5.paid"]), &message, &mut |queue| {
                        black_box(queue);
                        found += 1;
                    });
                    assert_eq!(found, if kind == Fanout { bindings } else { 1 });
                });
            });
        }
    }
}

fn matcher(kind: ExchangeType, bindings: i64) -> Matcher<i64> {
    let mut matcher = Matcher::new(kind, Default::default());
    for shop in 0..bindings {
        let key = match (kind, shop % 3) {
            (Topic, 1) => format!("orders.{shop}.*"),
            (Topic, 2) => format!("*.{shop}.#"),
            _ => format!("orders.{shop}.paid"),
        };
        matcher.bind(key.as_bytes(), headers(shop).table(), &shop.to_string(), shop);
    }
    matcher
}

fn headers(shop: i64) -> TableBuf {
    [("shop", Value::Int(shop)), ("state", Value::Text(b"paid"))].into_iter().collect()
}
