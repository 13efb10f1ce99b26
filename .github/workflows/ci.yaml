name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  real-hosts:
    name: Lint, and every test, with real hosts and on kind
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # a test runs the released commit
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Trust the checkout as root
        run: sudo git config --system --add safe.directory '*'
      - run: sudo env "PATH=$PATH" .ci/run

  machines:
    name: make ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        target: [test-vm, test-current]
    runs-on: ubuntu-24.04  # it has /dev/kvm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Trust the checkout as root
        run: sudo git config --system --add safe.directory '*'
      - run: sudo env "PATH=$PATH" CI=true PYTEST_ADDOPTS=--kvm make ${{ matrix.target }}
