PYTHON ?= python3
BIN := .venv/bin

# 1 adds the CUDA libraries. Pass GPU=1 on a machine without a driver, such as a cluster's login node.
GPU ?= $(shell nvidia-smi --list-gpus >/dev/null 2>&1 && echo 1)
EXTRAS := test
ifeq ($(GPU),1)
EXTRAS := test,gpu
endif

.PHONY: install demo test coverage test-lowest lint docs bench

install: .venv/installed-$(EXTRAS)

.venv/installed-$(EXTRAS): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[$(EXTRAS)]'
	touch $@

demo: install
	$(BIN)/advskm demo

test: install
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

coverage: install
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal --cov --cov-report=term --cov-report=html

# Runs the tests with every runtime dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear build/lowest
	sed -nE '/^dependencies/,/^]/s/ *"(.+)>=(.+)",/\1==\2/p' pyproject.toml > build/lowest/constraints.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest/constraints.txt --editable '.[test]'
	build/lowest/bin/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Builds the site into build/site, and fails on a broken link or anchor.
docs: install
	$(BIN)/mkdocs build

bench: install
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.scaling
