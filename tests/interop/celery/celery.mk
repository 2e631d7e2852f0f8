# Celery's real workers, in two releases. Included by interop.mk.

celery_src := $(interop_src)/celery
celery_releases := $(patsubst $(celery_src)/requirements-%.txt,%,$(wildcard $(celery_src)/requirements-*.txt))
celery_venvs := $(celery_releases:%=$(interop_out)/celery-%)

.PHONY: interop-celery lint-interop-celery

interop-celery: $(celery_venvs:%=%/.installed)
	@set -e; for venv in $(abspath $(celery_venvs)); do \
	  echo "--- $${venv##*/}"; (cd $(celery_src) && $(interop_deadline) $$venv/bin/python -B stories.py); \
	done

lint-interop: lint-interop-celery

# Celery has no type hints, so mypy reads these sources alone.
lint-interop-celery: $(interop_pika)
	$(interop_venv)/bin/ruff format --no-cache --config $(interop_src)/python/ruff.toml --diff $(celery_src)
	$(interop_venv)/bin/ruff check --no-cache --config $(interop_src)/python/ruff.toml $(celery_src)
	$(interop_venv)/bin/mypy --strict --ignore-missing-imports --allow-untyped-decorators \
	  --cache-dir $(interop_out)/mypy $(celery_src)

$(interop_out)/celery-%/.installed: $(celery_src)/requirements-%.txt
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
