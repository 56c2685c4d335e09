# Builds the wheels and the source package, and runs every kind of job with each wheel.
# A tag such as v1.2.3 also publishes them. PyPI must name this workflow as a trusted publisher of arrow-sheaf.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: scripts/wheels
      - uses: actions/upload-artifact@v4
        with: {name: dist-linux, path: dist}

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: scripts/wheels
      - uses: actions/upload-artifact@v4
        with: {name: dist-macos, path: dist/*.whl}

  windows:
    runs-on: windows-2025
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo check --locked --package arrow-sheaf

  run-the-wheels:
    needs: [linux, macos]
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: actions/download-artifact@v4
        with: {pattern: dist-*, path: dist, merge-multiple: true}
      - run: pip install numpy av
      - run: pip install --no-index --only-binary arrow-sheaf --find-links dist arrow-sheaf
      - run: python scripts/digests.py > ${{ matrix.machine }}.txt
      - uses: actions/upload-artifact@v4
        with: {name: "digests-${{ matrix.machine }}", path: "${{ matrix.machine }}.txt"}

  compare-the-batches:
    needs: run-the-wheels
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with: {pattern: digests-*, merge-multiple: true}
      - run: diff --from-file ubuntu-24.04.txt ./*.txt

  publish:
    if: github.ref_type == 'tag'
    needs: [compare-the-batches, windows]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with: {pattern: dist-*, path: dist, merge-multiple: true}
      - uses: pypa/gh-action-pypi-publish@release/v1
