# Needs only Python 3, make and git: the first run installs everything else into .conda.
ENV := $(CURDIR)/.conda
export PATH := $(ENV)/bin:$(ENV)/libexec/llvm:$(PATH)
PYTHON := .conda/bin/python
PIP := $(PYTHON) -m pip --quiet --disable-pip-version-check
export PIP_ROOT_USER_ACTION := ignore
CMAKE_FLAGS := -G Ninja --log-level=WARNING --toolchain "$(CURDIR)/cmake/Environment.cmake"
JOBS ?= $(shell nproc)
CXX_SOURCES = $(shell find dialect passes simulator python examples test/checked -name '*.cpp' -o -name '*.h')

# The wheel is tested on the environment's Python and on these.
OTHER_PYTHONS := $(addprefix build/python-,3.11 3.13 3.14)

# The oldest and the newest Triton that we read. `make triton-test` runs TRITON_SAMPLE tests from each file on each.
TRITONS := 3.5.0 3.9.0
TRITON_SAMPLE := 40

# `make checked-test` runs SAMPLE tests from each file in these folders. SEED chooses which.
CHECKED_TESTS := $(addprefix test/,compiler compute copies infer language roles sim triton)
SAMPLE := 4
SEED := 0

# `make quick` runs this many from every file.
QUICK_SAMPLE := 3

.PHONY: demo build quick test lint lit pytest triton-test checked checked-test downstream wheel wheel-test format clean

demo: build  ## Compiles a layout conversion and runs it: on the GPU if there is one, else simulated.
	$(PYTHON) examples/demo/demo.py

build: .conda/.project build/build.ninja  ## Puts python, tilewright and tilewright-opt into .conda/bin.
	.conda/bin/cmake --build build --parallel $(JOBS)
	ln -sf ../../build/bin/tilewright-opt .conda/bin/

test: lit pytest triton-test checked-test downstream wheel-test lint  ## Runs every test and linter. Tests that need a GPU run if there is one.

quick: lit  ## For everyday use: the fast linters, the IR tests, and a few tests from each Python file.
	.conda/bin/ruff check
	.conda/bin/ruff format --check
	.conda/bin/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --quiet --numprocesses=$(JOBS) --maxprocesses=8 \
		-m "not gpu" -p checked.sample --sample=$(QUICK_SAMPLE) --sample-seed=$(SEED)

lit: build
	.conda/bin/lit --succinct --verbose test

pytest: build
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --quiet --numprocesses=$(JOBS) --maxprocesses=8

triton-test: build $(TRITONS:%=build/triton-%/.packages)  ## Runs a sample of test/triton on other releases of Triton.
	for release in $(TRITONS); do \
		PYTHONPATH="$(CURDIR)/build/triton-$$release" OMP_NUM_THREADS=1 $(PYTHON) -m pytest --quiet \
			--numprocesses=$(JOBS) --maxprocesses=4 -m "not gpu" --ignore=test/triton/switch/test_real.py \
			-p checked.sample --sample=$(TRITON_SAMPLE) --sample-seed=$(SEED) test/triton || exit; \
	done

checked: build build/checked/build.ninja  ## Builds the C++ again, with sanitizers and assertions.
	.conda/bin/cmake --build build/checked --parallel $(JOBS)

checked-test: checked  ## Runs the IR tests and a sample of the compiler's tests on that build.
	build/checked/bin/python -m pytest --quiet test/checked/check_faults.py
	build/checked/bin/python .conda/bin/lit --succinct --verbose test
	OMP_NUM_THREADS=1 build/checked/bin/python -m pytest --quiet --numprocesses=$(JOBS) --maxprocesses=8 \
		--capture=sys -m "not gpu" -p checked.sample --sample=$(SAMPLE) --sample-seed=$(SEED) $(CHECKED_TESTS)

downstream: build  ## Installs the CMake package, and builds and tests another project on it.
	.conda/bin/cmake --install build --prefix build/install >/dev/null
	.conda/bin/cmake -S examples/downstream -B build/downstream $(CMAKE_FLAGS) \
		-DTilewright_DIR="$(CURDIR)/build/install/lib/cmake/Tilewright"
	.conda/bin/cmake --build build/downstream --target check

wheel: build  ## Builds a self-contained wheel in dist/.
	rm -rf dist
	$(PIP) wheel --no-build-isolation --no-deps --wheel-dir dist .
	@ls dist/*.whl

wheel-test: wheel $(OTHER_PYTHONS:=/.packages)  ## Installs that wheel for each version of Python, and tries it there.
	$(PYTHON) -m pytest --quiet test/wheel/check_wheel.py

lint: build
	.conda/bin/ruff check
	.conda/bin/ruff format --check
	.conda/bin/mypy
	.conda/bin/lint-imports --no-cache
	$(PYTHON) tools/reference.py --check
	@.conda/bin/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(PYTHON) tools/tidy.py build

format: .conda/.packages  ## Formats the code, and generates the reference pages from the .td files.
	$(PYTHON) tools/reference.py
	.conda/bin/ruff check --fix-only
	.conda/bin/ruff format
	@.conda/bin/clang-format -i $(CXX_SOURCES)

clean:  ## Removes what was built, and keeps .conda.
	rm -rf build dist python/tilewright/*.so python/tilewright/sim/*.so python/tilewright/dialects/_*_gen.py \
		python/tilewright/language/_core/ods.py

.conda/.packages: environment.yml
	python3 tools/environment.py .conda
	touch $@

# Installs the source tree in place, with its commands and its pytest plugin.
.conda/.project: .conda/.packages pyproject.toml
	rm -f .conda/bin/tilewright-opt
	$(PIP) install --no-build-isolation --no-deps --editable .
	touch $@

build/build.ninja: .conda/.packages
	.conda/bin/cmake -S . -B build $(CMAKE_FLAGS)

build/checked/build.ninja: .conda/.packages
	.conda/bin/cmake -S . -B build/checked $(CMAKE_FLAGS) -DTILEWRIGHT_CHECKED=ON

build/triton-%/.packages: .conda/.packages
	rm -rf $(@D)
	$(PIP) install --no-deps --no-compile --target $(@D) triton==$*
	touch $@

build/python-%/.packages:
	python3 tools/environment.py $(@D) --python $*
	touch $@
