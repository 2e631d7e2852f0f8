# The simulator, optimised, for as long as asked. Include from the repository root.
#
#   make simulate SEEDS=10000
#   make simulate SCENARIO=damage
#   make simulate FIRST_SEED=17 SEEDS=1 TRACE=1    replays one seed, and prints its events
#   make simulate SIMULATE_PROFILE=dev             builds sooner, and runs slower

SEEDS ?= 1000
SIMULATE_PROFILE ?= quick

.PHONY: simulate
simulate:
	SIMULATOR_SEEDS=$(SEEDS) SIMULATOR_FIRST_SEED=$(FIRST_SEED) SIMULATOR_TRACE=$(TRACE) \
	  cargo test --profile $(SIMULATE_PROFILE) --test simulator -- \
	  --nocapture $(or $(SCENARIO),crashes damage features a_cluster)
