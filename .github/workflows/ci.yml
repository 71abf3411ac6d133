name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    container: python:3.14-bookworm
    timeout-minutes: 40
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: bash .ci/run

  # The only job that runs Microsoft's DirectML. The runner has no GPU, so it runs on WARP.
  windows:
    runs-on: windows-latest
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      DIRECTML_VERSION: 1.15.4
      REDIST: ${{ github.workspace }}/build/redist/Microsoft.AI.DirectML
      LIBRARY: ${{ github.workspace }}/build/redist/Microsoft.AI.DirectML/bin/x64-win
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - run: pip install .
      - name: Fetch DirectML's redistributable
        run: nuget install Microsoft.AI.DirectML -Version "$DIRECTML_VERSION" -ExcludeVersion -OutputDirectory build/redist
      - run: dmlc devices --library "$LIBRARY"

      - name: Build the example with MSVC
        run: |
          cmake -S examples/upscale -B build/upscale -DDMLC_DIRECTML_REDIST="$REDIST"
          cmake --build build/upscale --config Release
      - name: Upscale a picture on WARP
        run: |
          python -c "from PIL import Image; Image.radial_gradient('L').resize((64, 48)).convert('RGB').save('small.png')"
          build/upscale/Release/upscale.exe small.png large.png --warp
          python -c "from PIL import Image; assert Image.open('large.png').size == (128, 96)"

      - name: Self-test with the redistributable
        if: ${{ !cancelled() }}
        run: dmlc selftest --device directml --adapter warp --timeout 300 --library "$LIBRARY" -o selftest-redistributable.json
      - name: Self-test with Windows' own DirectML
        if: ${{ !cancelled() }}
        run: dmlc selftest --device directml --adapter warp --timeout 300 -o selftest-system.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: selftest-reports
          path: selftest-*.json
