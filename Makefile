# Every target installs what it needs. PYTHON names the interpreter to build .venv with.
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
RUNTIME := .venv/runtime-installed
DEV := .venv/dev-installed
NEED := tests/prerequisites.sh

.PHONY: help demo setup test test-app test-cluster test-deploy quick lint docs soak bench java python
.NOTPARALLEL:

help:
	@echo "make demo    run the example on two instances, kill one, and check the results"
	@echo "make quick   the tests that need no broker"
	@echo "make lint    ruff, mypy and import-linter"
	@echo "make docs    build the manual as a site, in site/"
	@echo "make test    lint and docs, then test-app and test-deploy"
	@echo "make test-app      the tests that need at most one Kafka broker"
	@echo "make test-deploy   the image and the chart (needs root on Debian, and micromamba)"
	@echo "make test-cluster  the app on three brokers that are killed in turn"
	@echo "make setup   only install what make test needs"
	@echo "make soak    30 minutes of random faults under load (needs Linux)"
	@echo "make bench   the benchmarks"

demo: $(RUNTIME)
	@$(NEED) broker
	@$(BIN)/thalweg demo

quick: $(DEV)
	$(BIN)/pytest -q -m "not broker and not slow and not containers"

lint: $(DEV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(DEV)
	$(BIN)/mkdocs build --strict

setup: $(DEV)
	@$(NEED) java browser git node postgres
	tests/deploy/install.sh

# With CI=true, a test that lacks a program fails and is not skipped.
test-app: export CI := true

test: lint docs test-app test-deploy

# Tests on a broker mostly wait, so three files run at a time, each process with a broker of its own.
test-app: $(DEV)
	@$(NEED) java browser git node postgres
	tests/deploy/install.sh promtool
	$(BIN)/pytest -q -m "not containers and not cluster" --numprocesses 3 --dist loadfile

test-cluster: java $(DEV)
	$(BIN)/pytest -q -m cluster

test-deploy: java $(DEV)
	tests/deploy/run.sh

soak: java $(DEV)
	$(BIN)/python -m tests.soak $(ARGS)

bench: java $(DEV)
	@$(NEED) postgres
	$(BIN)/python -m benchmarks $(ARGS)

java:
	@$(NEED) java

python:
	@test -x $(BIN)/pip || PYTHON="$(PYTHON)" $(NEED) python

$(BIN)/pip: | python
	@test -n "$(PYTHON)" || { echo "thalweg needs Python 3.11 or later, and there is none on PATH." \
		"Install one, or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv

$(RUNTIME): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[containers]"
	@touch $@

$(DEV): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	@touch $@ $(RUNTIME)
