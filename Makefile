PYTHON ?= python3
BIN := .venv/bin
PACKAGES := benchmarks camera_demo export runtime trainer

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/onlearn demo $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow" $(ARGS)

test-slow: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow $(ARGS)

lint: .venv/installed $(PACKAGES:%=.typing/onlearn/%)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

# mypy does not follow setuptools' package-dir, so show it the installed layout.
.typing/onlearn/%:
	mkdir -p $(@D)
	ln -sfn ../../$* $@
