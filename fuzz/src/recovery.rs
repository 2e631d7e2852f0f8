//! A valid data directory is mutated, and then checked, recovered, drained and used again.

use std::time::Duration;

use arbitrary::Unstructured;
use leveret::message::{TableBuf, Value};
use leveret::store::{self, RecoveryError};

use crate::rig::Rig;
use crate::rig::disk::MemoryDisk;
use crate::rig::wire::{self, PERSISTENT, TRANSIENT, ack, bind, get, publish};
use crate::{config, mutations};

const QUEUES: [&str; 5] = ["long", "short", "moved", "quorum", "stream"];
const ARGUMENTS: [&[(&str, Value)]; 5] = [
    &[("x-max-length-bytes", Value::Int(1 << 20))],
    &[],
    &[("x-max-priority", Value::Int(2)), ("x-message-deduplication", Value::Bool(true))],
    &[("x-queue-type", Value::Text(b"quorum")), ("x-dead-letter-exchange", Value::Text(b""))],
    &[("x-queue-type", Value::Text(b"stream"))],
];
const MUTATIONS_MAX: usize = 12;

thread_local! {
    static VALID: MemoryDisk = valid_directory();
}

pub fn run(input: &[u8]) {
    let (input, disk) = (&mut Unstructured::new(input), VALID.with(Clone::clone));
    let Ok((is_sharded, drains_first, purges)) = input.arbitrary::<(bool, bool, bool)>() else {
        return;
    };
    for _ in 0..MUTATIONS_MAX {
        if input.is_empty() || mutations::apply(&mut disk.0.borrow_mut(), input).is_err() {
            break;
        }
    }

    let checked = store::check(&disk).map(drop);
    let mut rig =
        match checked.and_then(|()| Rig::start(disk, 1 + usize::from(is_sharded), config())) {
            Ok(rig) => rig,
            Err(RecoveryError::NewerFormat { .. }) => return,
            Err(error) => panic!("damage must not keep a broker from starting: {error}"),
        };
    if drains_first {
        drain(&mut rig);
    }
    let peer = rig.connect();
    for queue in QUEUES {
        rig.send(peer, &publish("", queue, PERSISTENT, &[7; 5000]).repeat(4));
    }
    rig.send(peer, &publish("events", "a.b", PERSISTENT, b"routed"));
    pass_time(&mut rig);
    if purges {
        QUEUES.into_iter().for_each(|queue| rig.send(peer, &wire::purge(queue)));
    }

    if let Ok(mut rig) = Rig::start(rig.disk, 1, config()) {
        drain(&mut rig);
    }
}

/// A queue that is missing closes its channel, so each has a peer of its own.
fn drain(rig: &mut Rig) {
    for queue in QUEUES {
        let peer = rig.connect();
        let prefetch = wire::method(1, (60, 10), &[&[0, 0, 0, 0, 1, 0, 0]]);
        rig.send(peer, &[prefetch, wire::consume(queue, false)].concat());
        rig.send(peer, &ack(0, true));
        rig.hang_up(peer);
    }
}

/// Long enough for sweeps, compaction and the seal of an idle log.
fn pass_time(rig: &mut Rig) {
    (0..4).for_each(|_| rig.wait(Duration::from_secs(1)));
}

/// What a kill leaves of a second epoch: every kind of record, and segments with holes.
fn valid_directory() -> MemoryDisk {
    let commit = |frames: &[Vec<u8>]| [frames.concat(), wire::method(1, (90, 20), &[])].concat();
    let select_tx = wire::method(1, (90, 10), &[]);
    let mut rig = Rig::start(MemoryDisk::default(), 2, config()).unwrap();
    let peer = rig.connect();
    let topic = [&[0, 0][..], &wire::short("events"), &wire::short("topic"), &[2, 0, 0, 0, 0]];
    rig.send(peer, &wire::method(1, (40, 10), &topic));
    for (queue, arguments) in QUEUES.into_iter().zip(ARGUMENTS) {
        let TableBuf(arguments) = arguments.iter().copied().collect();
        rig.send(peer, &wire::durable_queue_with(queue, &arguments));
        rig.send(peer, &bind("events", "a.#", queue));
    }
    for properties in [PERSISTENT, PERSISTENT, TRANSIENT].repeat(6) {
        rig.send(peer, &publish("", "long", properties, &[7; 4000]));
    }
    rig.send(peer, &[get("long").repeat(4), ack(2, false), select_tx.clone()].concat());
    rig.send(peer, &commit(&[publish("events", "a.b", PERSISTENT, b"first")]));
    pass_time(&mut rig);

    let mut rig = Rig::start(rig.disk, 2, config()).unwrap();
    let peer = rig.connect();
    rig.send(peer, &[wire::durable_queue("gone"), bind("amq.fanout", "", "gone")].concat());
    rig.send(peer, &wire::method(1, (50, 40), &[&[0, 0], &wire::short("gone"), &[0]]));
    let TableBuf(key) = [("x-deduplication-header", Value::Text(b"key"))].into_iter().collect();
    let keyed = [&[0x30, 0][..], &wire::long(&key), &[2]].concat();
    rig.send(peer, &publish("events", "a.b", &keyed, b"second"));
    let quitter = rig.connect();
    rig.send(quitter, &get("quorum"));
    rig.hang_up(quitter);
    rig.send(peer, &[get("short"), get("long"), get("long"), ack(3, false), select_tx].concat());
    rig.send(peer, &commit(&[ack(1, false), publish("", "moved", PERSISTENT, b"third")]));
    pass_time(&mut rig);

    let report = store::check(&rig.disk).unwrap();
    assert_eq!((report.queues, report.messages, report.damage), (5, 20, Vec::new()));
    assert!(rig.disk.0.borrow().keys().any(|path| path.starts_with(store::SEGMENT_DIR)));
    rig.disk
}
