name: Bundle with vendor runtimes

# By hand only: somebody must accept the vendor's terms for each run.
on:
  workflow_dispatch:
    inputs:
      target:
        description: The target
        default: win-x64-cuda
      ort:
        description: The ONNX Runtime pin. Empty for the default
      gpus:
        description: Compute capabilities to serve, such as 8.6,8.9. Empty for all
      runner:
        description: A runner with 25 GB of free disk
        default: ubuntu-24.04
      accept-nvidia-license:
        description: I accept NVIDIA's terms for CUDA, cuDNN and TensorRT, and redistribution is my responsibility
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  bundle:
    runs-on: ${{ inputs.runner }}
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ inputs.target }}
      ORT: ${{ inputs.ort }}
      GPUS: ${{ inputs.gpus }}
      ACCEPTED: ${{ inputs.accept-nvidia-license && 'nvidia' || '' }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - run: pip install -e .
      # Without the acceptance this prints the terms' addresses and fails, before any download.
      - run: >-
          nox -s "bundle-$TARGET" -- --with-vendor
          ${ACCEPTED:+"--accept-license=$ACCEPTED"} ${ORT:+"--ort=$ORT"} ${GPUS:+"--gpu=$GPUS"}
      - uses: actions/upload-artifact@v4
        with:
          name: with-vendor
          path: outputs/*/packages/
          compression-level: 0
          retention-days: 7
          if-no-files-found: error
