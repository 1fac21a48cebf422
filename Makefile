PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-sanitized lint race clean

demo: $(READY)  ## Train a small network on handwritten digits, export it, and test the export.
	$(BIN)/python examples/train_digits.py --prefix build/digits

test: $(READY)  ## Run the tests.
	OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2

test-sanitized: $(READY)  ## Run the native kernels' tests under GCC's AddressSanitizer.
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		$(BIN)/python -m pytest -q -s tests/engine -k sanitized

lint: $(READY)  ## Check the style, the types and the layering.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

race: $(READY)  ## Time Relight beside its peers. MXNET=an/interpreter adds real MXNet; see benchmarks/race.py.
	$(BIN)/python benchmarks/race.py $(if $(MXNET),--mxnet $(MXNET)) $(CASES)

clean:
	rm -rf .venv build dist

# An editable install, made again when the native code or the requirements change.
$(READY): pyproject.toml constraints.txt CMakeLists.txt $(wildcard native/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@
