name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 * * 1"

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
        include:
          - {python: "3.11", jax: "0.10", os: ubuntu-latest}
          - {python: "3.12", jax: "0.11", os: ubuntu-latest}
          - {python: "3.12", jax: "0.12", os: ubuntu-latest}
          - {python: "3.12", jax: "0.12", os: ubuntu-24.04-arm}
          - {python: "3.12", jax: "0.12", os: macos-latest}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: rustup toolchain install --profile default $RUSTUP_TOOLCHAIN
      - run: make test demo bench-check JAX=${{ matrix.jax }}
      # Only these runners come with Chrome.
      - run: make test-browser
        if: runner.arch == 'X64'
      - run: make test-libtpu
        if: runner.arch == 'X64'

  # A release of JAX can break us with no commit of ours.
  newest-jax:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
      - run: rustup toolchain install --profile default $RUSTUP_TOOLCHAIN
      - run: make test-python demo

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
