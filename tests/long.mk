# Included from the repository root. These run tests of tests/broker at full length:
#   make kills KILLS=1000 SEED=7
#   make scale QUEUES=1000000 LONG_PROFILE=release

LONG_PROFILE ?= quick
KILLS ?= 200
SEED ?= 1
QUEUES ?= 100000
CONNECTIONS ?= 15000

long_test := cargo test --profile $(LONG_PROFILE) --test broker --

.PHONY: kills scale
kills:
	LEVERET_KILLS=$(KILLS) LEVERET_TEST_SEED=$(SEED) $(long_test) kills::

scale:
	LEVERET_QUEUES=$(QUEUES) LEVERET_CONNECTIONS=$(CONNECTIONS) \
		$(long_test) scale:: --test-threads 1 --nocapture
