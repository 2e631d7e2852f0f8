# Operators' tools, against the HTTP port. Included by interop.mk.
#
# rabbitmqadmin 1 comes out of conda-forge's RabbitMQ, through micromamba, and promtool out of
# Debian's package unless it is on the PATH. rabbitmqadmin 2 takes minutes to compile, so it runs
# only when INTEROP_CLIENTS names it.

management_src := $(interop_src)/management
management_run := $(interop_deadline) $(interop_venv)/bin/python -B -W ignore::DeprecationWarning $(management_src)

RABBITMQADMIN ?= $(interop_out)/rabbitmqadmin-1/rabbitmqadmin
RABBITMQADMIN2 ?= $(interop_out)/rabbitmqadmin-2/bin/rabbitmqadmin
PROMTOOL ?= $(or $(shell command -v promtool),$(interop_out)/promtool/promtool)

.PHONY: interop-rabbit-hole interop-rabbitmqadmin interop-rabbitmqadmin2 interop-promtool
.PHONY: lint-interop-management

interop-rabbit-hole:
	cd $(interop_src)/go && $(interop_deadline) go test -count=1 -run Management .

interop-rabbitmqadmin: $(RABBITMQADMIN) $(interop_pika)
	$(management_run)/admin1.py $<

interop-rabbitmqadmin2: $(RABBITMQADMIN2) $(interop_pika)
	$(management_run)/admin2.py $<

interop-promtool: $(PROMTOOL) $(interop_pika)
	$(management_run)/scrape.py $<

lint-interop: lint-interop-management

lint-interop-management: $(interop_pika)
	$(interop_venv)/bin/ruff format --no-cache --config $(interop_src)/python/ruff.toml --diff $(management_src)
	$(interop_venv)/bin/ruff check --no-cache --config $(interop_src)/python/ruff.toml $(management_src)
	$(interop_venv)/bin/mypy --strict --cache-dir $(interop_out)/mypy $(management_src)

$(interop_out)/rabbitmqadmin-1/rabbitmqadmin:
	rm -rf $(@D)
	micromamba create --yes --quiet --no-deps --prefix $(abspath $(@D))/server \
	  --channel conda-forge rabbitmq-server=4.2.5
	cp $(@D)/server/lib/rabbitmq/plugins/rabbitmq_management-*/priv/www/cli/rabbitmqadmin $@
	rm -rf $(@D)/server

$(interop_out)/rabbitmqadmin-2/bin/rabbitmqadmin:
	cargo install --quiet --locked --debug --root $(interop_out)/rabbitmqadmin-2 rabbitmqadmin@2.35.0

# With lists of its own, apt needs no root. Before Debian 13, promtool is in the server's package.
management_apt = apt-get -qq -o Dir::State::Lists=$$PWD/lists -o Dir::Cache=$$PWD/lists

$(interop_out)/promtool/promtool:
	rm -rf $(@D) && mkdir -p $(@D)/lists/partial
	cd $(@D) && $(management_apt) update
	cd $(@D) && { $(management_apt) download promtool 2>/dev/null || $(management_apt) download prometheus; }
	cd $(@D) && dpkg-deb --fsys-tarfile *.deb | tar -x --strip-components 3 ./usr/bin/promtool
	rm -rf $(@D)/lists $(@D)/*.deb
