PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
LIBRARIES := build/libraries
MKDOCS := build/mkdocs

.PHONY: demo test test-gpu measure-gpu test-libraries test-sanitized lint docs race clean

demo: $(READY)  ## Train a small network on handwritten digits, export it, and test the export.
	$(BIN)/python examples/train_digits.py --prefix build/digits

test: $(READY)  ## Run the tests. Many start a process, which is much quicker with bytecode.
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2

test-gpu: $(READY)  ## Run the devices' tests on real GPUs. The PyTorch in .venv must be a build for CUDA.
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --cuda -n auto --maxprocesses 8 --dist worksteal tests/devices

measure-gpu: test-gpu  ## Then take every figure of docs/devices.md.
	$(BIN)/python benchmarks/race.py --device cuda --seconds 0.3 train infer kernel eager gpu

test-libraries: $(LIBRARIES)/.installed  ## Check GluonCV, GluonTS, GluonNLP and others against real MXNet's results.
	OMP_NUM_THREADS=1 $(LIBRARIES)/bin/python -m pytest -q -n 2 tests/libraries

test-sanitized: $(READY)  ## Run the native kernels' tests under GCC's AddressSanitizer.
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -s tests/engine -k sanitized

lint: $(READY)  ## Check the style, the types and the layering.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(MKDOCS)/.installed  ## Build the manual as a site in build/site. A broken link is an error.
	$(MKDOCS)/bin/mkdocs build --strict

race: $(READY)  ## Time Relight beside its peers. MXNET=an/interpreter adds real MXNet; see benchmarks/race.py.
	$(BIN)/python benchmarks/race.py $(if $(MXNET),--mxnet $(MXNET)) $(CASES)

clean:
	rm -rf .venv build dist

# An editable install, made again when the native code or the requirements change.
$(READY): pyproject.toml constraints.txt CMakeLists.txt $(wildcard native/*/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@

# The libraries get an environment of their own, since they hold other packages back. The docs have these lines.
$(LIBRARIES)/.installed: Makefile pyproject.toml constraints.txt CMakeLists.txt $(wildcard native/*/*)
	test -x $(LIBRARIES)/bin/python || $(PYTHON) -m venv $(LIBRARIES)
	$(LIBRARIES)/bin/python -m pip install -q -c constraints.txt -e ".[images]" pytest pytest-xdist scikit-learn setuptools \
		gluoncv2==0.0.64 gluonnlp==0.10.0 gluonts==0.17.0 \
		multi-model-server==1.1.11 sagemaker-inference==1.6.1 sagemaker-mxnet-inference==1.5.5 \
		autocfg ipython matplotlib mxboard==0.1.0 pandas pillow portalocker pycocotools pyyaml scipy tqdm yacs
	$(LIBRARIES)/bin/python -m pip install -q --no-deps gluoncv==0.10.5.post0 d2l==0.17.6 sockeye==2.3.24 sacrebleu==1.4.14
	touch $@

# So does MkDocs, so that building the manual needs neither PyTorch nor a compiler.
$(MKDOCS)/.installed: constraints.txt
	test -x $(MKDOCS)/bin/python || $(PYTHON) -m venv $(MKDOCS)
	$(MKDOCS)/bin/python -m pip install -q -c constraints.txt mkdocs pygments
	touch $@
