# Every target creates the environment that it needs. Pass options as ARGS="...".
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

export PATH := $(BIN):$(PATH)

.PHONY: help demo test lint soak drill bench

help:
	@echo "make demo    a private Redis, workers, sample jobs and the dashboard"
	@echo "make test    the test suite"
	@echo "make lint    style, types and import rules"
	@echo "make soak    a long run under faults"
	@echo "make drill   retry policies against a gateway outage"
	@echo "make bench   the benchmarks"

demo: $(VENV)/.extra-demo
	@"$(BIN)/jobqueue" demo $(ARGS)

test: $(VENV)/.extra-dev
	@scripts/need redis-server "the tests that need a real Redis will be skipped"
	@scripts/need chromium "the browser tests of the dashboard will be skipped"
	"$(BIN)/pytest" -n 4 -ra $(ARGS)

lint: $(VENV)/.extra-dev
	"$(BIN)/ruff" check $(ARGS)
	"$(BIN)/ruff" format --check $(ARGS)
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

soak drill: $(VENV)/.extra-dev
	@scripts/need redis-server "the $@ cannot run"
	"$(BIN)/python" -m trials.$@ $(ARGS)

bench: $(VENV)/.extra-dev
	@scripts/need redis-server "the benchmarks cannot run"
	"$(BIN)/python" -m bench $(ARGS)

$(VENV)/.extra-%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing jobqueue[$*] into $(VENV) ..."
	@"$(BIN)/pip" install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

# Debian and Ubuntu package the part of Python that puts pip into an environment separately.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jobqueue needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 ...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/need python3-venv "$(VENV) cannot be created"
	$(PYTHON) -m venv $(VENV)
