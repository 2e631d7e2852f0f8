//! A turn's work is bounded, so that no connection waits long for another.

pub mod rig;

use leveret::config::Config;
use rig::{Rig, wire};

#[test]
fn a_wide_fanout_leaves_room_in_each_turn_for_a_quiet_connection() {
    let mut rig = Rig::start(Default::default(), 1, Config::default()).unwrap();
    let (flooder, quiet) = (rig.connect(), rig.connect());
    for name in (0..200).map(|number| format!("wide-{number}")) {
        let bind = wire::bind("amq.fanout", "", &name);
        rig.send(flooder, &[wire::durable_queue(&name), bind].concat());
    }
    rig.send(quiet, &[wire::durable_queue("quiet"), wire::consume("quiet", true)].concat());

    rig.offer(flooder, &wire::publish("amq.fanout", "", wire::TRANSIENT, b"").repeat(500));
    rig.offer(quiet, &wire::publish("", "quiet", wire::TRANSIENT, b"hello"));
    rig.turn(0);

    let counts = rig.shards[0].counts();
    assert_eq!(counts.clients.traffic.deliveries(), 1);
    assert!(counts.queues.routed < 10_000, "one turn made {} copies", counts.queues.routed);
    rig.send(flooder, &[]);
    assert_eq!(rig.shards[0].counts().queues.routed, 200 * 500 + 1);
}
