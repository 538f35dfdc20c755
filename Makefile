PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install

.PHONY: demo test lint docs figures site bench

demo: .venv/installed-test
	$(BIN)/linkfit demo --report demo-report.html

test: .venv/installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: figures
	$(MAKE) site

# Runs the pages that show a figure, whose own examples draw it.
figures: .venv/installed-docs
	$(BIN)/pytest -q --figures $$(grep -rlF --include='*.md' '![' README.md docs)

site: .venv/installed-docs
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "The manual is at build/site/index.html"

# A missed goal fails the target, but only after the other benchmarks have run.
# lifelines is installed without its requirements, which would take pandas back to version 2.
bench: .venv/installed-bench
	$(INSTALL) --quiet --no-deps lifelines
	status=0; for name in fit small cold costs large penalised families mixed absorb effects refits bayes; do \
		$(BIN)/python benchmarks/$$name.py || status=1; \
	done; exit $$status

# One stamp for each extra in pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
