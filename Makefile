PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint api

demo: .venv/installed
	$(BIN)/equipoise demo

test: .venv/installed
	$(BIN)/pytest -q -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

api: .venv/installed
	PYTHONUTF8=1 $(BIN)/python tools/build_api.py > docs/api.md

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
