PYTHON ?= python3
VENV = .venv-answering
override VENV := $(patsubst ~/%,$(HOME)/%,$(VENV))
BIN := .venv/bin
PACKAGES := benchmarks camera_demo export runtime trainer

.DEFAULT_GOAL := demo
.PHONY: answering demo test test-slow lint

# Python compiles the modules that are used. The rest, and pip itself, would take it past 500 MB.
answering:
	@if ls "$(VENV)"/lib/*/site-packages 2>/dev/null | grep -qE '^(torch|onnxruntime_gpu)-'; then \
		echo "$(VENV) has torch or onnxruntime-gpu, which this would break: give another VENV" >&2; exit 1; fi
	rm -rf build/lib
	$(PYTHON) -m venv "$(VENV)"
	"$(VENV)/bin/pip" install --no-cache-dir --no-compile --requirement requirements-answering.txt
	"$(VENV)/bin/pip" install --no-cache-dir --no-compile --no-deps .
	"$(VENV)/bin/pip" uninstall --yes pip setuptools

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
