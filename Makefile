# ARGS goes to the program that a target runs: make run ARGS="--shards 2"

.PHONY: run test bench
run:
	cargo run --release -- serve $(ARGS)

test:
	cargo test --workspace

bench:
	cargo bench --bench '*' -- $(ARGS)

include fuzz/fuzz.mk packaging/packaging.mk perf/perf.mk tests/interop/interop.mk tests/long.mk tests/simulator/simulate.mk
include tests/ui/ui.mk
