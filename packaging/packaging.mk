# Included from the repository root. `make deb` packs a release build, or the binary that you give it:
#   make deb DEB_BIN=target/debug/leveret

packaging_target := $(or $(CARGO_TARGET_DIR),target)

.PHONY: deb seccomp
deb:
	$(if $(DEB_BIN),,cargo build --release --locked)
	packaging/deb/build $(or $(DEB_BIN),$(packaging_target)/release/leveret) $(packaging_target)/deb

seccomp:
	packaging/docker/make-seccomp packaging/docker/seccomp.json
