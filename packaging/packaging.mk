# Included from the repository root. `make deb` packs a release build, or the binary that you give it:
#   make deb DEB_BIN=target/debug/leveret

packaging_target := $(or $(CARGO_TARGET_DIR),target)

.PHONY: deb seccomp
deb:
	$(if $(DEB_BIN),,cargo build --release --locked)
	packaging/deb/build $(or $(DEB_BIN),$(packaging_target)/release/leveret) $(packaging_target)/deb

seccomp:
	packaging/docker/make-seccomp packaging/docker/seccomp.json

# Three nodes on loopback. The ports are the first node's, and ARGS goes to each:
#   make cluster CLUSTER_DIR=/srv/trial AMQP_PORT=5682 ARGS="--shards 1"

CLUSTER_DIR ?= $(packaging_target)/cluster
AMQP_PORT ?= 5672
HTTP_PORT ?= 15672
CLUSTER_PORT ?= 25672

.PHONY: cluster
cluster:
	$(if $(CLUSTER_BIN),,cargo build --release)
	packaging/local-cluster $(or $(CLUSTER_BIN),$(packaging_target)/release/leveret) "$(CLUSTER_DIR)" \
		$(AMQP_PORT) $(HTTP_PORT) $(CLUSTER_PORT) $(ARGS)
