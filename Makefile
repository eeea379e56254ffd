PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/with-server
	@$(BIN)/agent-runtime demo $(ARGS)

test: .venv/with-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 -rs $(ARGS)

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

# Standard input is closed, so that lines piped to `make demo` reach the demo.
.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]' </dev/null
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("This needs Python 3.11 or later. Name one with: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
