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
        python: ["3.11", "3.12", "3.13"]
        numpy: ["numpy==1.26.*", "numpy>=2"]
        torch: ["torch==2.11.*", "torch"]
        exclude:
          - { python: "3.13", numpy: "numpy==1.26.*" }  # It has no wheel.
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

  wheels:
    name: Wheels on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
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
