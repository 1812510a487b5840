# Needs only Python 3, make and git: the first run installs everything else into .conda.
ENV := $(CURDIR)/.conda
export PATH := $(ENV)/bin:$(ENV)/libexec/llvm:$(PATH)
PYTHON := .conda/bin/python
PIP := $(PYTHON) -m pip --quiet --disable-pip-version-check
export PIP_ROOT_USER_ACTION := ignore
JOBS ?= $(shell nproc)
CXX_SOURCES = $(shell find dialect passes python examples -name '*.cpp' -o -name '*.h')

# The launcher is tested with the environment's Triton and with this one.
NEWEST_TRITON := 3.9.0

.PHONY: demo build test lint lit pytest format clean

demo: build  ## Compiles a layout conversion and runs it: on the GPU if there is one, else simulated.
	$(PYTHON) examples/demo/demo.py

build: .conda/.project build/build.ninja  ## Puts python, tilewright and tilewright-opt into .conda/bin.
	.conda/bin/cmake --build build --parallel $(JOBS)
	ln -sf ../../build/bin/tilewright-opt .conda/bin/

test: lit pytest lint  ## Runs every test and linter. Tests that need a GPU run if there is one.

lit: build
	.conda/bin/lit --succinct --verbose test

pytest: build build/triton-$(NEWEST_TRITON)
	TILEWRIGHT_OTHER_TRITONS=build/triton-$(NEWEST_TRITON) OMP_NUM_THREADS=1 \
		$(PYTHON) -m pytest --quiet --numprocesses=$(JOBS) --maxprocesses=8

lint: build
	.conda/bin/ruff check
	.conda/bin/ruff format --check
	.conda/bin/mypy
	@.conda/bin/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(PYTHON) tools/tidy.py build

format: .conda/.packages
	.conda/bin/ruff check --fix-only
	.conda/bin/ruff format
	@.conda/bin/clang-format -i $(CXX_SOURCES)

clean:  ## Removes what was built, and keeps .conda.
	rm -rf build dist python/tilewright/_native.*.so python/tilewright/dialects/_*_gen.py

.conda/.packages: environment.yml
	python3 tools/environment.py .conda
	touch $@

# Installs the source tree in place, with its commands and its pytest plugin.
.conda/.project: .conda/.packages pyproject.toml
	rm -f .conda/bin/tilewright-opt
	$(PIP) install --no-build-isolation --no-deps --editable .
	touch $@

build/build.ninja: .conda/.packages
	.conda/bin/cmake -S . -B build -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$(ENV)" \
		-DCMAKE_C_COMPILER="$(ENV)/bin/x86_64-conda-linux-gnu-gcc" \
		-DCMAKE_CXX_COMPILER="$(ENV)/bin/x86_64-conda-linux-gnu-g++" \
		-DCMAKE_CXX_COMPILER_LAUNCHER="$(ENV)/bin/ccache" -DPython_EXECUTABLE="$(ENV)/bin/python"

build/triton-%: | .conda/.packages
	$(PIP) install --no-deps --no-compile --upgrade --target $@.part triton==$*
	mv $@.part $@
