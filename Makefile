# Each target sets up what it needs, in .venv and build. Only Python 3.11 or later and a C/C++ compiler are assumed.
#
#   make demo     a fused matmul on the simulated Ascend A2 and on CUDA
#   make test     the C and Python tests; SANITIZE=ON runs them under ASan and UBSan
#   make lint     clang-format, clang-tidy, ruff and mypy
#   make format   rewrites the sources in the project's style
#   make bench    on a GPU: a table of ratios to cuBLAS, cuDNN, TileLang and Triton; the figures go to build/bench.json
#   make stress   hours of random kernels, planted bugs, fuzzing, and leak and race checks; needs clang
#   make wheel    a wheel, in dist

PYTHON ?= python3
SANITIZE ?= OFF
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
EXTRAS ?= dev$(if $(shell command -v nvidia-smi),$(comma)nvrtc)

comma := ,
BIN := $(CURDIR)/.venv/bin
BUILD := build/$(if $(filter ON,$(SANITIZE)),sanitize,release)
C_FILES := $(shell find include src tools python tests bench examples -type f 2>/dev/null | grep -E '\.(c|h|hpp|cuh)$$')
export PATH := $(BIN):$(PATH)

ifeq ($(SANITIZE),ON)
# Python is not built with ASan, whose library must be loaded first; and Python keeps memory at exit by design.
# Z3 throws exceptions, which ASan can follow only if it finds the C++ library at the start.
TEST_ENV := LD_PRELOAD="$(foreach name,asan stdc++,$(shell $(CC) -print-file-name=lib$(name).so))" ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc
TEST_ENV += CC="$(CC) -fsanitize=address,undefined"
CMAKE_FLAGS := -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1
endif

.PHONY: build demo test lint format bench stress wheel clean

build: $(BUILD)/build.ninja
	"$(BIN)/cmake" --build $(BUILD)
	"$(BIN)/cmake" -E rm -f python/tilewright/_core.abi3.so python/tilewright/libtilewright.a
	"$(BIN)/cmake" --install $(BUILD) --prefix python --component python

demo: build
	"$(BIN)/python" examples/demo.py

test: build
	"$(BIN)/ctest" --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(TEST_ENV) "$(BIN)/pytest" -q --numprocesses $(JOBS) --dist worksteal $(PYTEST_FLAGS)

lint: $(BUILD)/build.ninja .venv/clang-tools
	"$(BIN)/ruff" format --check
	"$(BIN)/ruff" check
	"$(BIN)/mypy"
	@echo $(C_FILES) | xargs clang-format --dry-run --Werror
	@echo $(filter %.c,$(C_FILES)) | xargs -n 4 -P $(JOBS) clang-tidy --quiet -p $(BUILD) --extra-arg=-fno-caret-diagnostics

format: .venv/clang-tools
	"$(BIN)/ruff" format
	@echo $(C_FILES) | xargs clang-format -i

# ROWS keeps the rows that match a regular expression.
bench: build .venv/peers
	"$(BIN)/python" bench/gpu/run.py "$(ROWS)" --json build/bench.json

stress: build
	for target in sm_90 a2 950; do "$(BIN)/python" tests/properties/hunt.py $$target 0 2000 --jobs $(JOBS) || exit; done
	for target in sm_90 a2 950; do "$(BIN)/python" tests/properties/hunt.py $$target 0 500 --jobs $(JOBS) --language by-hand || exit; done
	"$(BIN)/python" tests/stress/plant_bugs.py
	for check in leaks threads fuzz; do "$(BIN)/python" tests/stress/run.py $$check || exit; done

wheel: .venv/installed
	"$(BIN)/pip" wheel --no-deps --wheel-dir dist .

clean:
	rm -rf .venv build dist python/tilewright/_core.abi3.so python/tilewright/libtilewright.a

# The package is installed in place and without its extension, which `build` makes beside the C tests.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet -C wheel.cmake=false -C wheel.platlib=true --editable ".[$(EXTRAS)]"
	touch $@

.venv/peers: .venv/installed
	"$(BIN)/pip" install --quiet torch triton tilelang==0.1.15
	touch $@

# Each major version of these formats and warns differently.
.venv/clang-tools: .venv/installed
	for tool in clang-format clang-tidy; do \
	    $$tool --version 2>&1 | grep -q 'version 14\.' || "$(BIN)/pip" install --quiet "$$tool==14.*" || exit; \
	done
	touch $@

$(BUILD)/build.ninja: .venv/installed
	"$(BIN)/cmake" -S . -B $(BUILD) -G Ninja -DPython_EXECUTABLE="$(BIN)/python" -DTILEWRIGHT_PYTHON=ON \
	    -DTILEWRIGHT_SANITIZE=$(SANITIZE) $(CMAKE_FLAGS)
	touch $@
