# Included from the repository root. ARGS goes to leveret-perf:
#   make compare ARGS="auto-16 --brokers leveret --rounds 1"
#   make chaos ARGS="--seconds 3600 --seed 7"
# PERF_PROFILE=quick builds sooner, and gives somewhat slower binaries.

PERF_PROFILE ?= release

perf_out := $(or $(CARGO_TARGET_DIR),target)/$(PERF_PROFILE:dev=debug)

# A user namespace lets anyone make network namespaces. `ip`, `nft` and `tc` are often in sbin.
chaos: perf_wrapper = PATH="$$PATH:/usr/sbin:/sbin" unshare --map-root-user --net

.PHONY: compare perftest rolling chaos
compare perftest rolling chaos:
	cargo build --profile $(PERF_PROFILE) --workspace
	$(perf_wrapper) $(perf_out)/leveret-perf $@ --leveret $(perf_out)/leveret $(ARGS)
