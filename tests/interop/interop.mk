# Real clients in four languages go through seven messaging patterns, and two frameworks and
# operators' tools through what they are used for. So do three clients of AMQP 1.0, one of them
# JMS. Include from the root.
#
#   make interop                                     a debug build, on one shard and on four
#   make interop INTEROP_BIN=target/release/leveret  that binary instead
#   make interop INTEROP_URL=amqp://localhost/%2F    a broker that is already running; add
#     INTEROP_HTTP_URL=http://localhost:15672        for the tools, which log in as guest
#   make interop INTEROP_CLIENTS="pika go"           only some of the clients
#   make lint-interop
#
# Needs Python 3.10, Node.js 20, Go 1.24, Java 17 and Maven, or later ones, and see management.mk.

interop_tools := rabbit-hole rabbitmqadmin promtool
INTEROP_CLIENTS ?= pika amqplib go java celery spring jms amqp10 rhea \
  $(if $(INTEROP_URL),$(if $(INTEROP_HTTP_URL),$(interop_tools)),$(interop_tools))

interop_src := tests/interop
interop_out := $(or $(CARGO_TARGET_DIR),target)/interop
interop_bin := $(or $(INTEROP_BIN),$(or $(CARGO_TARGET_DIR),target)/debug/leveret)
interop_venv := $(interop_out)/venv
interop_examples := $(filter-out examples/common.py,$(sort $(wildcard examples/*.py)))
interop_runs := $(addprefix interop-,$(INTEROP_CLIENTS))
interop_clients := $(MAKE) --file $(firstword $(MAKEFILE_LIST)) --no-print-directory $(interop_runs)

# A broker that never answers must fail the run rather than hang it.
interop_deadline := timeout 300

# Each of these is touched once its client is installed.
interop_pika := $(interop_venv)/.installed
interop_amqplib := $(interop_src)/node/node_modules/.installed
interop_jars := $(interop_out)/jars/.installed
interop_java := $(interop_out)/classes/Patterns.class

# The recipe that puts the jars of a pom.xml beside the target.
define fetch_jars
rm -rf $(@D)
mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(@D)) $(1)
@touch $@
endef

.PHONY: interop lint-interop interop-pika interop-amqplib interop-go interop-java

interop:
ifdef INTEROP_URL
	+@AMQP_URL='$(INTEROP_URL)' HTTP_URL='$(INTEROP_HTTP_URL)' $(interop_clients)
else
ifndef INTEROP_BIN
	cargo build --bin leveret
endif
	+@$(interop_src)/with-broker $(interop_bin) 1 $(interop_clients)
	+@$(interop_src)/with-broker $(interop_bin) 4 $(interop_clients)
endif

interop-pika: $(interop_pika)
	@set -e; for example in $(interop_examples); do \
	  echo "--- $$example"; $(interop_deadline) $(interop_venv)/bin/python -B $$example; \
	done

interop-amqplib: $(interop_amqplib)
	cd $(interop_src)/node && $(interop_deadline) npm test --silent

interop-go:
	cd $(interop_src)/go && $(interop_deadline) go test -count=1 -skip Management .

interop-java: $(interop_java)
	$(interop_deadline) java -cp '$(interop_out)/jars/*:$(<D)' Patterns

# Java is linted as it is compiled.
lint-interop: $(interop_pika) $(interop_amqplib) $(interop_java)
	$(interop_venv)/bin/ruff format --no-cache --config $(interop_src)/python/ruff.toml --diff examples/*.py
	$(interop_venv)/bin/ruff check --no-cache --config $(interop_src)/python/ruff.toml examples/*.py
	$(interop_venv)/bin/mypy --strict --cache-dir $(interop_out)/mypy examples
	cd $(interop_src)/node && npm run --silent lint
	cd $(interop_src)/go && ! gofmt -d . | grep . && go vet .

$(interop_pika): $(interop_src)/python/requirements.txt examples/requirements.txt
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

$(interop_amqplib): $(interop_src)/node/package-lock.json
	cd $(<D) && npm ci --no-audit --no-fund
	@touch $@

$(interop_jars): $(interop_src)/java/pom.xml
	$(fetch_jars)

$(interop_java): $(interop_src)/java/Patterns.java $(interop_jars)
	javac -Xlint:all -Werror -cp '$(interop_out)/jars/*' -d $(@D) $<

include $(interop_src)/amqp10/amqp10.mk
include $(interop_src)/celery/celery.mk
include $(interop_src)/jms/jms.mk
include $(interop_src)/management/management.mk
include $(interop_src)/spring/spring.mk
