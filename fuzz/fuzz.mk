# Included from the repository root. Needs a nightly toolchain and `cargo install cargo-fuzz`.
#   make fuzz                              # each target in turn
#   make fuzz-recovery FUZZ_SECONDS=3600
# ARGS goes to libFuzzer. A failure leaves its input in fuzz/artifacts, and this replays it:
#   cargo +nightly fuzz run --sanitizer none recovery fuzz/artifacts/recovery/crash-...

FUZZ_SECONDS ?= 300
# The layers under test have no unsafe code, so `address` would mostly slow them down.
FUZZ_SANITIZER ?= none

# Assertions and overflow checks stay on. The standard library's checks of its own unsafe code do not.
fuzz_run = RUSTFLAGS=-Zub-checks=no cargo +nightly fuzz run --sanitizer $(FUZZ_SANITIZER) \
	--codegen-units 16
fuzz_targets := fuzz-frames fuzz-recovery fuzz-amqp10 fuzz-sections fuzz-selectors

.PHONY: fuzz lint-fuzz $(fuzz_targets)
fuzz: $(fuzz_targets)

$(fuzz_targets): fuzz-%: fuzz/Cargo.lock
	$(fuzz_run) $* -- -max_total_time=$(FUZZ_SECONDS) -timeout=20 -len_control=20 $(ARGS)

lint-fuzz: fuzz/Cargo.lock
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --no-default-features \
		--target-dir $(or $(CARGO_TARGET_DIR),target) -- -D warnings

# The targets must have the broker's own versions of its dependencies.
fuzz/Cargo.lock: Cargo.lock
	cp $< $@
