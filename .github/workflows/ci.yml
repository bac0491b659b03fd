name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # Each release of Rust brings new lints, and formats generated code a little differently.
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # Python 3.11 gets jax 0.10, and 3.12 the newest.
        python: ["3.11", "3.12"]
        os: [ubuntu-latest]
        include:
          - {python: "3.12", os: ubuntu-24.04-arm}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: rustup toolchain install --profile default $RUSTUP_TOOLCHAIN
      - run: make test
      # Only these runners come with Chrome.
      - run: make test-browser
        if: runner.arch == 'X64'
      - run: make test-libtpu
        if: runner.arch == 'X64'

  wheel:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install --profile minimal $RUSTUP_TOOLCHAIN
      - run: make test-install
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
