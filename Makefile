PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt
# uv leaves Python to save bytecode on first use. Without it, every process would compile pandas and torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench

demo: $(READY)
	$(BIN)/featurestore build --universe demo

test: $(READY)
	$(BIN)/pytest -q -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into site/. `.venv/bin/mkdocs serve` shows it as you edit.
docs: $(READY)
	$(BIN)/mkdocs build

bench: $(READY)
	$(INSTALL) -e '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q uv
	$(INSTALL) -e '.[dev]'
	touch $@
