//! Runs the real shards on a simulated clock, network and disk. `README.md` is the guide.

mod campaign;
mod damage;
mod dice;
mod model;
mod plan;
mod roles;
mod story;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[test]
fn crashes_break_no_promise() {
    campaign::run("crashes", 120, story::crashes);
}

#[test]
fn damage_costs_only_the_record_that_it_touches() {
    campaign::run("damage", 40, damage::flipped_bytes);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(story::crashes(seed), story::crashes(seed));
    }
}
