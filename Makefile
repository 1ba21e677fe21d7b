# Every target creates the environment that it needs. Pass options as ARGS="...".
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

VENV_NEWEST ?= $(VENV)-newest
# Django, and what relies on Python's inner workings: stopping a thread, and starting a process.
NEWEST_TESTS := tests/contrib/test_django*.py tests/faults tests/worker tests/test_docs.py \
	-k "test_django or django.md or timeout or subprocess or shared_resources or process_pool or fork"
DJANGO6_ONLY := tests/contrib/test_django_tasks.py
HAS_DJANGO6 = $(shell "$(BIN)/python" -c 'import django; django.VERSION >= (6,) and print("yes")')

VENV_OLDEST ?= $(VENV)-oldest
NEIGHBOURS := "celery[redis]==5.5.*" "limits[redis]" arq
OLDEST_TESTS := tests/cli/test_common.py tests/cli/test_failed.py tests/jobs tests/testing \
	tests/engine/test_link.py tests/engine/test_link_on_a_loop.py tests/engine/test_url.py tests/engine/test_hosted.py \
	tests/contrib/test_django_worker.py tests/dashboard/test_pages.py tests/worker/test_running.py

# Debian keeps the database servers off the PATH.
INITDB := $(firstword $(wildcard /usr/lib/postgresql/*/bin/initdb) initdb)
MARIADBD := $(firstword $(wildcard /usr/sbin/mariadbd) mariadbd)

export PATH := $(BIN):$(PATH)
# Tests and trials start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-newest test-servers test-oldest lint docs simulate soak outbox upgrade drill partitions bench

help:
	@echo "make demo    a private Redis, workers, sample jobs and the dashboard"
	@echo "make test    the test suite"
	@echo "make test-newest    the tests of Django, timeouts and subprocesses, on Python 3.14 and Django 6"
	@echo "make test-oldest    some of the tests on the oldest dependencies, beside Celery and arq"
	@echo "make lint    style, types, import rules and alert rules"
	@echo "make docs    the manual as a site, in build/site"
	@echo "make simulate   every feature against every other, in seeded stories that replay"
	@echo "make soak    a long run under faults"
	@echo "make outbox  10,000 transactions on PostgreSQL, with the producer killed throughout"
	@echo "make upgrade   a busy Django app goes from 0.2.0 to this release"
	@echo "make drill   retry policies against a gateway outage"
	@echo "make partitions   what 12 partitions cost on a Cluster"
	@echo "make bench   the benchmarks"

demo: $(VENV)/.extra-demo
	@"$(BIN)/jobqueue" demo $(ARGS)

test: $(VENV)/.extra-dev test-servers
	@scripts/need chromium "the browser tests of the dashboard will be skipped"
	"$(BIN)/pytest" -n 4 -ra $(if $(HAS_DJANGO6),,--ignore $(DJANGO6_ONLY)) $(ARGS)
	@$(if $(HAS_DJANGO6),:,echo "Left out: $(DJANGO6_ONLY), since Django 6 needs Python 3.12. Run make test-newest.")

test-newest: $(VENV_NEWEST)/.installed test-servers
	PATH="$(abspath $(VENV_NEWEST))/bin:$$PATH" pytest -n 4 -ra $(NEWEST_TESTS) $(ARGS)

test-servers:
	@scripts/need redis-server "the tests that need a real Redis will be skipped"
	@scripts/need $(INITDB) "the tests that need PostgreSQL will be skipped" postgresql
	@scripts/need $(MARIADBD) "the tests that need MariaDB will be skipped" mariadb-server-core

test-oldest: $(VENV_OLDEST)/.installed
	@scripts/need redis-server "the tests that need a real Redis will be skipped"
	PATH="$(abspath $(VENV_OLDEST))/bin:$$PATH" pytest -n 4 -ra $(OLDEST_TESTS) $(ARGS)

lint: $(VENV)/.extra-dev
	"$(BIN)/ruff" check $(ARGS)
	"$(BIN)/ruff" format --check $(ARGS)
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	@scripts/need luacheck "the Lua cannot be linted" lua-check
	luacheck --quiet jobqueue
	@scripts/need promtool "the alert rules cannot be checked" prometheus
	promtool check rules deploy/prometheus/alerts.yaml
	promtool test rules deploy/prometheus/alerts.test.yaml

docs: $(VENV)/.extra-docs
	@rm -rf build/manual && mkdir -p build/manual
	@cp -R *.md docs examples deploy docker-compose.yml supervisor.conf.example build/manual
	"$(BIN)/zensical" build --clean --strict
	@echo "To read it: $(PYTHON) -m http.server --bind 127.0.0.1 --directory build/site"

simulate: $(VENV)/.extra-dev
	@scripts/need redis-server "the simulation cannot run"
	"$(BIN)/python" -m simulation $(ARGS)

soak drill partitions: $(VENV)/.extra-dev
	@scripts/need redis-server "the $@ cannot run"
	"$(BIN)/python" -m trials.$@ $(ARGS)

outbox: $(VENV)/.extra-dev
	@scripts/need redis-server "the trial cannot run"
	@scripts/need $(INITDB) "the trial can run only with --database sqlite" postgresql
	"$(BIN)/python" -m trials.outbox $(ARGS)

upgrade: $(VENV)/.extra-dev
	@scripts/need redis-server "the trial cannot run"
	@scripts/need $(INITDB) "the trial cannot run" postgresql
	"$(BIN)/python" -m trials.upgrade $(ARGS)

bench: $(VENV)/.extra-dev
	@scripts/need redis-server "the benchmarks cannot run"
	"$(BIN)/python" -m bench $(ARGS)

$(VENV)/.extra-%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing jobqueue[$*] into $(VENV) ..."
	@"$(BIN)/pip" install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(VENV_NEWEST)/.installed: pyproject.toml
	python="$$(scripts/find-newest-python "$(VENV_NEWEST)-python")" && "$$python" -m venv "$(VENV_NEWEST)"
	@"$(VENV_NEWEST)/bin/pip" install --quiet --disable-pip-version-check --editable ".[dev]" "django>=6"
	@touch $@

$(VENV_OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv "$(VENV_OLDEST)"
	@$(PYTHON) scripts/oldest-versions > "$(VENV_OLDEST)/constraints.txt"
	@"$(VENV_OLDEST)/bin/pip" install --quiet --disable-pip-version-check \
		--constraint "$(VENV_OLDEST)/constraints.txt" $(NEIGHBOURS) \
		--editable ".[dashboard,testing,django,sqlalchemy,sentry,opentelemetry,encryption]" \
		aiosmtpd gevent httpx hypothesis mypy pytest-timeout pytest-xdist rich trustme
	@touch $@

# Debian and Ubuntu package the part of Python that puts pip into an environment separately.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jobqueue needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 ...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/need python3-venv "$(VENV) cannot be created"
	$(PYTHON) -m venv $(VENV)
