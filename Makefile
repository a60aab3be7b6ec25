PYTHON ?= python3
BIN := .venv/bin
# Every worker process would compile its modules anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-wheel test-lowest lint pytest docs setup

demo: setup
	$(BIN)/tunefork tune gemm --size m=256,n=256,k=256 --space small --searcher pso --seconds 25 --fresh

test: lint pytest

pytest: setup .venv/has-tools
	$(BIN)/pytest -n auto --maxprocesses 8

test-all: test test-wheel
	$(BIN)/pytest -m sweep -n auto --maxprocesses 8 --timeout 3600

test-wheel: setup
	.ci/check-wheel

# Without Triton, whose tests need PyTorch.
test-lowest: setup
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv venv --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --python build/lowest --resolution lowest-direct \
		--editable '.[cuda,energy,kernel-tuner,optuna,pandas,ray]'
	$(BIN)/uv pip install --python build/lowest hypothesis markdown-it-py pytest-timeout pytest-xdist
	build/lowest/bin/pytest -n auto --maxprocesses 8

lint: setup .venv/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/zensical build --clean --strict

setup: .venv/has-tunefork
	@.ci/ensure-device $(BIN)/python

.venv/has-tunefork: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tunefork needs Python 3.11 or later; choose one with make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable .
	@# Quicker than pip's own compiling, which takes one core and the packages' tests too.
	-@$(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib
	@touch $@

.venv/has-tools: .venv/has-tunefork
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
	@touch $@

.venv/has-docs: .venv/has-tunefork
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[docs]'
	@touch $@
