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
    name: Lint, and every test, with real hosts
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Trust the checkout as root
        run: sudo git config --system --add safe.directory '*'
      - run: sudo env "PATH=$PATH" .ci/run

  kind:
    name: The portable tests on kind
    runs-on: ubuntu-24.04  # it comes with docker, kind and kubectl
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make e2e-kind
