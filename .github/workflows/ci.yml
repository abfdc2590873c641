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
  test:
    # The MLIR tools that the tests call are Debian's.
    runs-on: ubuntu-latest
    container: python:${{ matrix.python }}-bookworm
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # Python 3.11 gets egglog 13, and later ones get egglog 14.
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
