# Included from the repository root. ARGS goes to leveret-perf:
#   make compare ARGS="auto-16 --brokers leveret --rounds 1"
# PERF_PROFILE=quick builds sooner, and gives somewhat slower binaries.

PERF_PROFILE ?= release

perf_out := $(or $(CARGO_TARGET_DIR),target)/$(PERF_PROFILE:dev=debug)

.PHONY: compare perftest
compare perftest:
	cargo build --profile $(PERF_PROFILE) --workspace
	$(perf_out)/leveret-perf $@ --leveret $(perf_out)/leveret $(ARGS)
