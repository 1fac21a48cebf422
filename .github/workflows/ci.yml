name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  pinned:
    name: Lint and test on the pinned versions
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  matrix:
    name: Python ${{ matrix.python }}, ${{ matrix.numpy }}, ${{ matrix.torch }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
        numpy: ["numpy==1.26.*", "numpy>=2"]
        torch: ["torch==2.11.*", "torch"]
        exclude:
          - { python: "3.13", numpy: "numpy==1.26.*" }  # It has no wheel.
          - { python: "3.14", numpy: "numpy==1.26.*" }
        include:
          - { python: "3.11", numpy: "numpy==1.23.*", torch: "torch==2.11.*" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # Newer releases of ml_dtypes, which onnx imports, do not load beside NumPy 1.
      - run: pip install ".[dev]" "${{ matrix.numpy }}" "${{ matrix.torch }}" ${{ contains(matrix.numpy, '==1.') && '"ml_dtypes<0.6"' || '' }}
      - run: python -m pytest -q -n auto
        env:
          OMP_NUM_THREADS: "2"
          OMP_WAIT_POLICY: passive

  platforms:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ".[dev]"  # On Windows it finds the runner's MinGW-w64.
      - run: python -c "from relight._kernels.native import abi; assert abi.library()"
      - run: relight doctor
      - run: python examples/train_digits.py
      # The rest needs Linux's forks, signals or namespaces in places.
      - run: >
          python -m pytest -q -n auto
          ${{ runner.os != 'Linux' && 'tests/test_platforms.py tests/formats tests/data tests/gluon tests/cli tests/legacy tests/engine/test_*kernels.py tests/engine/test_winograd.py' || '' }}
        env:
          OMP_NUM_THREADS: "2"
          OMP_WAIT_POLICY: passive

  wheels:
    name: Wheels on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pipx run cibuildwheel --output-dir dist
      - run: pipx run build --sdist
        if: matrix.os == 'ubuntu-latest'
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}
          path: dist
