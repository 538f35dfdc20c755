PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed-test
	$(BIN)/linkfit demo --report demo-report.html

test: .venv/installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python benchmarks/fit.py
	$(BIN)/python benchmarks/families.py
	$(BIN)/python benchmarks/effects.py
	$(BIN)/python benchmarks/bayes.py

# One stamp for each extra in pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
