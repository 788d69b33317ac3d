PYTHON ?= python3
BIN := .venv/bin
# The libraries' code stays outside the repository.
REAL ?= $(or $(TMPDIR),/tmp)/autofix-real
HOSTS ?= *
PIP := $(BIN)/pip install --quiet $(PIP_FLAGS) --constraint requirements-dev.txt
export PATH := $(CURDIR)/.tools/bin:$(PATH)
OLD_PYTHON = $(if $(wildcard .tools/py39/bin/python),AUTOFIX_TEST_OLD_PYTHON=$(CURDIR)/.tools/py39/bin/python)

.PHONY: demo setup lint test test-all test-gpu bench bench-corpus bench-real bench-service serve

demo: .venv/.base
	@folder=$$(mktemp -d) && cp -R fixtures/cases/report-vad-decoder-state/project/. $$folder && \
	cd $$folder && $(CURDIR)/$(BIN)/autofix train.py --apply && \
	echo && echo "The mended script:" && $(CURDIR)/$(BIN)/python train.py; \
	status=$$?; rm -rf $$folder; exit $$status

setup: .venv/.dev
	bash .ci/tools sandbox browser database old-python

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: setup
	$(OLD_PYTHON) $(BIN)/pytest -n 2 --dist loadfile -q

# Most slow tests are in one file, so they are shared out one by one.
test-all: test
	$(OLD_PYTHON) $(BIN)/pytest -n 2 --dist worksteal -q -m slow

# With your own CUDA build of torch, as .venv holds the CPU build: make test-gpu PYTHON=...
# pip runs only if a package is missing. An active environment would train in place of PYTHON.
test-gpu:
	$(PYTHON) -c 'import torch; assert torch.cuda.is_available(), "this torch finds no GPU"'
	$(PYTHON) -c 'import click, hypothesis, libcst, msgspec, nbformat, numpy, pytest, rich, xdist' || \
		$(PYTHON) -m pip install --quiet click hypothesis libcst msgspec nbformat numpy pytest pytest-xdist rich
	env -u VIRTUAL_ENV -u CONDA_PREFIX PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(PYTHON) -m pytest -n 4 -q -m cuda $$(grep -rl --include='test_*.py' mark.cuda tests)

bench-corpus: .venv/.dev
	$(BIN)/python benchmarks/corpus.py fixtures/cases fixtures/regressions

# HOSTS is a glob on the folders of benchmarks/judge/hosts.
bench-real: .venv/.dev
	$(BIN)/python benchmarks/judge/unguard.py $(REAL) '$(HOSTS)'
	PYTHONPATH=$(REAL)/site $(BIN)/python benchmarks/judge/score.py --tool $(CURDIR)/$(BIN)/autofix --cases $(REAL)/cases

bench: .venv/.dev
	REAL=$(REAL) $(BIN)/python benchmarks/speed.py $(ONLY)

bench-service: setup
	$(BIN)/python benchmarks/service_load.py

serve: .venv/.service
	bash .ci/tools sandbox
	$(BIN)/autofix-service serve

.venv/.base: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch numpy
	$(PIP) --editable .
	touch $@

.venv/.service: .venv/.base
	$(PIP) --editable '.[service]'
	touch $@

.venv/.dev: .venv/.service
	$(PIP) --requirement requirements-dev.txt
	touch $@
