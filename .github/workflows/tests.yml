name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    container: debian:12 # the tests' programs and the source pin are Debian's
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git python3 python3-venv zstd
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # The 6 GB of downloads are not cached: they would push the compiler caches out of GitHub's 10 GB.
      - run: .ci/run

  others:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2022, macos-15]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/setup-python@v7
        with: { python-version: "3.11" }
      - run: pip install -e .
      # The tests that need no program of Debian's, and then a whole bundle with this system's own loader.
      - run: nox -s tests -- tests/unit tests/integration/test_cache.py tests/integration/test_inspect_packages.py
      - run: nox -s "bundle-$TARGET" -- --format zip,nupkg
        env:
          TARGET: ${{ runner.os == 'Windows' && 'win-x64-dml' || 'osx-arm64-coreml' }}
