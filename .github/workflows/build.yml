name: Build

on:
  workflow_dispatch:
    inputs:
      targets:
        description: Targets, with commas between them. Empty for the whole matrix
        default: win-x64-cuda-dml
      ort:
        description: The ONNX Runtime pin. Empty for the default
      ref:
        description: A branch, tag or commit of ONNX Runtime to build in place of the pin's
      stack:
        description: For CUDA targets, cu11, cu12 or cu13. Empty for the pin's
      architectures:
        description: For CUDA targets, such as 86,89,90-virtual. Fewer need less time and memory
      runner:
        description: The label of a larger or self-hosted runner. Empty for GitHub's standard ones
  workflow_call:
    inputs:
      targets: { type: string, default: "" }
      ort: { type: string, default: "" }
      ref: { type: string, default: "" }
      stack: { type: string, default: "" }
      architectures: { type: string, default: "" }
      runner: { type: string, default: "" }

permissions:
  contents: read

defaults:
  run:
    shell: bash

# Inputs reach the scripts as variables, so that they are never read as code.
env:
  TARGETS: ${{ inputs.targets }}
  ORT: ${{ inputs.ort }}
  REF: ${{ inputs.ref }}
  STACK: ${{ inputs.stack }}
  ARCHITECTURES: ${{ inputs.architectures }}
  LABEL: ${{ inputs.runner }}

jobs:
  matrix:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.matrix.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - run: pip install .
      - id: matrix
        run: |
          matrix=$(multiep matrix ${LABEL:+"--runner=$LABEL"} -- "$TARGETS")
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  build:
    needs: matrix
    name: ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 1440 # GitHub's own runners stop at 360
    permissions:
      contents: read
      id-token: write
      attestations: write
    env:
      SESSION: ${{ matrix.session }}
      TARGET: ${{ matrix.target }}
      STACK: ${{ matrix.cuda && inputs.stack || '' }}
      ARCHITECTURES: ${{ matrix.cuda && inputs.architectures || '' }}
      MULTIEP_CACHE: ${{ github.workspace }}/.cache/multiep
      CCACHE_DIR: ${{ github.workspace }}/.cache/ccache
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - run: pip install -e .

      - name: Cache the downloads
        uses: actions/cache@v4
        with:
          path: |
            .cache/multiep/downloads
            .cache/multiep/first-seen
          key: downloads-${{ matrix.target }}-${{ hashFiles('vendor-pins/**') }}
          restore-keys: downloads-${{ matrix.target }}-
      # Upstream uses no compiler cache under Visual Studio.
      - name: Restore the compiler cache
        if: runner.os != 'Windows'
        uses: actions/cache/restore@v4
        with:
          path: .cache/ccache
          key: ccache-${{ matrix.target }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ccache-${{ matrix.target }}-
      - name: Install ccache
        if: runner.os != 'Windows'
        run: |
          if ! command -v ccache; then
            if [ "$RUNNER_OS" = macOS ]; then brew install ccache; else sudo apt-get update && sudo apt-get install --yes ccache; fi
          fi
          echo ORT_BUILD_WITH_CACHE=1 >> "$GITHUB_ENV"

      - name: Get the SDKs that this runner lacks
        id: sdks
        run: |
          multiep plan "$TARGET" ${ORT:+"--ort=$ORT"} ${STACK:+"--gpu-stack=$STACK"} --json > "$RUNNER_TEMP/plan.json"
          python scripts/prepare_runner.py "$RUNNER_TEMP/plan.json" "$RUNNER_TEMP/sdks"
      - name: Install CUDA
        if: steps.sdks.outputs.cuda
        uses: Jimver/cuda-toolkit@v0.2.29
        with:
          cuda: ${{ steps.sdks.outputs.cuda }}
          method: network

      - name: Build, inspect and package
        run: >-
          nox -s "$SESSION" -- --format zip,7z,nupkg
          ${ORT:+"--ort=$ORT"} ${REF:+"--ref=$REF"} ${STACK:+"--gpu-stack=$STACK"} ${ARCHITECTURES:+"--cuda-archs=$ARCHITECTURES"}
      - name: Save the compiler cache, also of a build that did not finish
        if: always() && runner.os != 'Windows'
        uses: actions/cache/save@v4
        with:
          path: .cache/ccache
          key: ccache-${{ matrix.target }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the logs
        if: failure() || cancelled()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.target }}
          path: |
            build/*/logs/
            build/*/*/CMakeCache.txt
            build/*/*/CMakeFiles/CMakeConfigureLog.yaml

      - name: Inspect what is to be published
        run: multiep inspect "outputs/$TARGET/packages" --target "$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.target }}
          path: outputs/${{ matrix.target }}/packages/
          compression-level: 0
          if-no-files-found: error
      # After the upload, so that a failure here does not lose the build.
      - name: Attest its provenance
        uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: outputs/${{ matrix.target }}/packages/SHA256SUMS
