//! Runs the real shards on a simulated clock, network and disk. `README.md` is the guide.

mod campaign;
mod cluster;
mod damage;
mod dice;
mod features;
mod model;
mod plan;
mod redeclared;
mod roles;
mod story;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[test]
fn crashes_break_no_promise() {
    campaign::run("crashes", 100, story::crashes);
}

#[test]
fn damage_costs_only_the_record_that_it_touches() {
    campaign::run("damage", 25, damage::flipped_bytes);
}

#[test]
fn features_keep_their_promises_together() {
    campaign::run("features", 40, features::together);
}

#[test]
fn a_cluster_loses_nothing_and_recovers() {
    campaign::run("cluster", 16, cluster::upheavals);
}

/// Each of these has found a fault that is too rare for the fixed seeds. A seed tells another story
/// once the broker or the simulator changes much, so this is a guard for the near term.
#[test]
fn seeds_that_once_failed_pass() {
    // A purged message came back from an earlier epoch's log.
    story::crashes(382);
    // A damaged checkpoint record cost a whole compacted segment.
    damage::flipped_bytes(529);
    // A reject that was committed during a clean stop made no dead letter.
    features::together(99);
    // Damage took a node's own id, and the cluster's.
    cluster::upheavals(367);
    cluster::upheavals(970);
    // Damage hid a queue's replicas from its node, which then confirmed messages alone.
    cluster::upheavals(6271);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(story::crashes(seed), story::crashes(seed));
        assert_eq!(features::together(seed), features::together(seed));
    }
    assert_eq!(cluster::upheavals(0), cluster::upheavals(0));
}
