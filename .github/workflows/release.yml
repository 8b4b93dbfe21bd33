name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  tests:
    uses: ./.github/workflows/tests.yml

  runtimes:
    needs: tests
    uses: ./.github/workflows/build.yml
    permissions:
      contents: read
      id-token: write
      attestations: write
    # With none of these variables set, it is the matrix without its CUDA targets.
    with:
      targets: ${{ vars.BUILD_TARGETS }}
      runner: ${{ vars.BUILD_RUNNER }}
      architectures: ${{ vars.CUDA_ARCHITECTURES }}
      defines: ${{ vars.BUILD_DEFINES }}
      glibc: ${{ vars.BUILD_GLIBC || '2.28' }}
      accept-nvidia-license: ${{ vars.ACCEPT_NVIDIA_LICENSE == 'true' }}
    secrets:
      MULTIEP_REMOTE_CACHE: ${{ secrets.MULTIEP_REMOTE_CACHE }}

  release:
    needs: [tests, runtimes]
    # A target that failed to build leaves the release a draft, for a person to decide.
    if: ${{ !cancelled() && needs.tests.result == 'success' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      DRAFT: ${{ needs.runtimes.result != 'success' }}
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/setup-python@v7
        with: { python-version: "3.12" }
      - name: Check the tag, and build multiep's own packages
        run: |
          pip install build .
          test "$(multiep --version)" = "multiep ${GITHUB_REF_NAME#v}"
          python -m build --outdir assets
      - uses: actions/download-artifact@v8
        with:
          pattern: packages-*
          path: built
      - name: Publish
        run: |
          mkdir -p built
          find built -type f ! -name SHA256SUMS -exec mv {} assets/ \;
          (cd assets && sha256sum -- *) > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes "--draft=$DRAFT" SHA256SUMS assets/*
