# Included from the repository root. These run tests of tests/broker at full length:
#   make kills KILLS=1000 SEED=7
#   make scale QUEUES=1000000 LONG_PROFILE=release
#   make links ROUNDS=5     between Leverets, and then with a RabbitMQ, which micromamba installs

LONG_PROFILE ?= quick
KILLS ?= 200
SEED ?= 1
QUEUES ?= 100000
CONNECTIONS ?= 15000
ROUNDS ?= 2
RABBITMQ_PREFIX ?= $(abspath target/rabbitmq)
RABBITMQ_PORT ?= 5800

long_test := cargo test --profile $(LONG_PROFILE) --test broker --

.PHONY: kills scale links
kills:
	LEVERET_KILLS=$(KILLS) LEVERET_TEST_SEED=$(SEED) $(long_test) kills::

scale:
	LEVERET_QUEUES=$(QUEUES) LEVERET_CONNECTIONS=$(CONNECTIONS) \
		$(long_test) scale:: --test-threads 1 --nocapture

rabbitmq_plugins := rabbitmq_management,rabbitmq_shovel_management,rabbitmq_federation_management
rabbitmq_plugins := $(rabbitmq_plugins),rabbitmq_federation,rabbitmq_sharding

links: export LEVERET_LINK_ROUNDS = $(ROUNDS)
links: $(RABBITMQ_PREFIX)/bin/rabbitmq-server
	$(long_test) links::
	tests/interop/with-rabbitmq $(RABBITMQ_PREFIX) $(RABBITMQ_PORT) $(rabbitmq_plugins) \
		$(long_test) links:: --test-threads 1

$(RABBITMQ_PREFIX)/bin/rabbitmq-server:
	micromamba create --yes --quiet --channel conda-forge --prefix $(RABBITMQ_PREFIX) rabbitmq-server=4.2.5
