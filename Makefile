# `make demo` and `make test` set up all that they need, given Python 3.11 or later and Rust.

PYTHON ?= python3
VENV ?= .venv
# A series of JAX such as 0.11, for a new VENV. The default is the newest that PYTHON can have.
JAX ?=
BIN := $(abspath $(VENV))/bin
FUZZ_SECONDS ?= 600
SWEEP_TRIALS ?= 10000
COMPARE_TRIALS ?= 1000
BASE ?= HEAD~1
NEW ?= HEAD

export PATH := $(BIN):$(PATH)
export VIRTUAL_ENV := $(abspath $(VENV))
# Off a TPU machine, libtpu would otherwise ask a cloud metadata server about this one.
export TPU_SKIP_MDS_QUERY := 1
export JAX_PLATFORMS ?= cpu
export TPU_ACCELERATOR_TYPE ?= v5litepod-4
export TPU_WORKER_HOSTNAMES ?= localhost
# The tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
# Cargo would look for the job slots of make, and warn that it cannot use them.
unexport MAKEFLAGS MFLAGS

OPGEN := PYTHONPATH=python $(BIN)/python -m opgen
ASV := $(BIN)/asv
RUST_SOURCES := $(shell find rust -path rust/fuzz -prune -o \( -name '*.rs' -o -name Cargo.toml \) -print)

.PHONY: build demo gen pin test lint test-rust test-python test-libtpu format wheel test-install fuzz
.PHONY: docs test-browser picture score bench bench-check bench-compare bench-noise dashboard site clean

build: $(VENV)/built

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/ready: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --group dev $(if $(JAX),'jax==$(JAX).*')
	touch $@

$(VENV)/built: $(VENV)/ready $(RUST_SOURCES) Cargo.toml Cargo.lock
	$(BIN)/maturin develop --quiet --release --locked > /dev/null
	touch $@

EXAMPLE := examples/train.py
EXAMPLE_MESH := --mesh fsdp=16,tp=4
EXAMPLE_SLICE := --topology v5e:8x8

demo: build
	$(BIN)/xlaops check $(EXAMPLE_SLICE) -- python $(EXAMPLE)
	$(BIN)/xlaops compare $(EXAMPLE):small --mesh fsdp=2,tp=2
	$(BIN)/xlaops inspect $(EXAMPLE_SLICE) -- python $(EXAMPLE)
	$(BIN)/xlaops plan $(EXAMPLE):build --axes fsdp,tp $(EXAMPLE_SLICE)
	$(BIN)/python examples/demo.py

gen: $(VENV)/ready
	$(OPGEN)

pin: build
	PYTHONPATH=python:tests $(BIN)/python tests/contract/test_public_api.py

# Most steps use one core, so two run at a time. The benchmarks that are left out start dozens of
# processes. A plain `make bench-check` runs them too.
test:
	$(MAKE) --no-print-directory --jobs=2 build test-rust lint docs bench-check test-python \
		BENCH_FLAGS="--bench '^(?!comparing|planning|preflight|scripts)'"

lint: build
	$(OPGEN) --check
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	$(BIN)/mypy
	PYTHONPATH=python $(BIN)/lint-imports --no-cache --no-logo
	cargo fmt --all --check
	cargo fmt --manifest-path rust/fuzz/Cargo.toml --check
	cargo clippy --quiet --locked --workspace --all-targets -- -D warnings

# PyO3 needs an interpreter to build.
test-rust: | $(VENV)/pyvenv.cfg
	cargo test --quiet --locked --workspace --exclude xlaops-bindings

test-python: build
	$(BIN)/pytest --quiet -rs --numprocesses auto --maxprocesses 8

# The TPU compiler is 700 MB, and only `tpu.compile` needs it.
test-libtpu: build
	$(BIN)/python -m pip install --quiet --group tpu
	$(BIN)/pytest --quiet -rs -m libtpu

# These two need Chromium or Chrome, on the PATH or named by CHROMIUM.
test-browser: build $(VENV)/browser
	$(BIN)/pytest --quiet tests/preflight/browser.py

picture: build $(VENV)/browser
	$(BIN)/xlaops inspect $(EXAMPLE):build $(EXAMPLE_MESH) $(EXAMPLE_SLICE) --html $(VENV)/page.html
	$(BIN)/python tests/preflight/chromium.py $(VENV)/page.html docs/inspect.png

$(VENV)/browser: $(VENV)/ready
	$(BIN)/python -m pip install --quiet --group browser
	touch $@

# A broken link or anchor fails the build. The variable silences the theme's banner.
docs: build
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "Open target/manual/index.html. Search needs a server: $(VENV)/bin/mkdocs serve"

format: $(VENV)/ready
	$(BIN)/ruff check --quiet --fix-only
	$(BIN)/ruff format --quiet
	cargo fmt --all
	cargo fmt --manifest-path rust/fuzz/Cargo.toml

# Zig links against an old glibc, so that the wheel runs on more than this machine's Linux.
wheel: $(VENV)/ready
	$(BIN)/python -m pip install --quiet --group wheel
	rm -rf dist
	$(BIN)/maturin build --release --locked --sdist --out dist \
		$(if $(filter Linux,$(shell uname)),--zig --compatibility manylinux2014)

test-install: wheel
	PYTHON=$(PYTHON) tests/install.sh

fuzz: build
	$(BIN)/python -m pip install --quiet --group fuzz
	command -v cargo-fuzz || cargo install --locked cargo-fuzz
	$(BIN)/python -m fuzzing.calls --broken 1000000 --accepted 5000
	OP_SEEDS=200 $(BIN)/pytest --quiet --numprocesses auto tests/ops
	$(BIN)/python -m sweep --trials $(SWEEP_TRIALS)
	$(BIN)/python -m comparing --trials $(COMPARE_TRIALS)
	$(BIN)/python -m analysis.random_programs 2000
	$(BIN)/python -m fuzzing.guided specs -max_total_time=$(FUZZ_SECONDS)
	$(BIN)/python -m fuzzing.guided shapes -max_total_time=$(FUZZ_SECONDS)
	HLO_TRIALS=1000000 cargo test --quiet --locked --release --package xlaops-hlo
	for target in copy_plan einsum ffi_call; do \
		RUSTC_BOOTSTRAP=1 cargo fuzz run --fuzz-dir rust/fuzz $$target \
			-- -max_total_time=$(FUZZ_SECONDS) -len_control=0 -max_len=256 || exit; \
	done
fuzz: export PYTHONPATH := python:tests:.

# asv builds each commit in a checkout of its own. This lets them share compiled dependencies.
SHARED_BUILD := CARGO_TARGET_DIR=$(abspath .asv/target)
HEADLINES := --bench '^all_to_all.AllToAll.*time|^layouts.Transpose|^calls.CallRatios'

.asv/machine: $(VENV)/ready
	$(ASV) machine --yes > /dev/null
	mkdir -p .asv && touch $@

bench: build .asv/machine
	$(BIN)/python -m pip install --quiet --group bench
	$(ASV) run --python=same --set-commit-hash $$(git rev-parse HEAD) $(BENCH_FLAGS)

# MAXTEXT is a checkout of MaxText, and HUNYUAN3 one of its fork. They need Python 3.12, and pin JAX,
# so give them a VENV of their own. docs/validation.md has the commits.
ifeq ($(filter score,$(MAKECMDGOALS))$(MAXTEXT),score)
$(error Give the path of a MaxText checkout, as in: make score MAXTEXT=../maxtext)
endif
score: build
	$(BIN)/python -m pip install --quiet --group score
	$(BIN)/python -m benches.published.score $(MAXTEXT) $(HUNYUAN3) \
		--keep .asv/published/$$(git rev-parse --short HEAD)

bench-check: build .asv/machine
	XLAOPS_BENCH_SMALL=1 $(ASV) run --python=same --quick --dry-run --show-stderr $(BENCH_FLAGS) \
		> .asv/check.log || { cat .asv/check.log; false; }

bench-compare: .asv/machine
	$(SHARED_BUILD) $(BIN)/python -m benches.compare --base $(BASE) --new $(NEW) $(BENCH_FLAGS)

bench-noise: build .asv/machine
	$(BIN)/python -m benches.compare --noise 4 $(BENCH_FLAGS)

# The page gets its scripts from the last release of asv that included them.
.asv/asv-0.5.1.tar.gz: | $(VENV)/ready
	$(BIN)/python -m pip download --quiet --no-deps --no-binary asv --dest .asv asv==0.5.1

# Status 2 says that a benchmark failed, as one does at a commit from before what it measures.
site: build .asv/machine .asv/asv-0.5.1.tar.gz
ifdef COMMITS
	$(SHARED_BUILD) $(ASV) run --skip-existing-successful $(or $(BENCH_FLAGS),$(HEADLINES)) $(COMMITS) \
		|| test $$? = 2
else
	$(ASV) run --python=same --set-commit-hash $$(git rev-parse HEAD) $(or $(BENCH_FLAGS),$(HEADLINES))
endif
	$(ASV) publish
	$(BIN)/python -m benches.dashboard .asv/html .asv/asv-0.5.1.tar.gz

dashboard: site
	$(ASV) preview

clean:
	rm -rf $(VENV) target dist .asv rust/fuzz/target python/xlaops/*.so
