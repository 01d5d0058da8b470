# docs/ci.md says what makes each job fail.
name: Triton matrix

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: matrix-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # tests/test_workflows.py holds this list to envs/.
        name: [triton-3.1, triton-3.2, triton-3.3, triton-3.4, triton-3.5, triton-3.6, triton-3.7, triton-3.8, triton-3.9]
    env:
      NAME: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install nox
      - run: nox -s "bench-$NAME" -- --target sm90 --out "runs/$NAME.json"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: runs-${{ matrix.name }}
          path: runs/
          overwrite: true

  nightly:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 300 # it compiles Triton
    env:
      # The default build keeps debug information, which takes more disk than a hosted runner has to spare.
      ATTNBENCH_OPTIONS_TRITON: TRITON_BUILD_WITH_O1=1
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Make room for torch, LLVM and the build
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
          df -h "$HOME"
      - run: pip install nox .
      # Looked up once, so that every step below sees the same commit.
      - run: attnbench env lock --upgrade triton-main
      - id: build
        run: attnbench env build triton-main
      - name: Our hooks into Triton still work
        run: attnbench doctor --env triton-main
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: nox -s bench-triton-main -- --target sm90 --out runs/triton-main.json
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: runs-nightly
          path: runs/
          overwrite: true

  gpu:
    # Never for a pull request, whose code would run on your machine.
    if: vars.ATTNBENCH_GPU_RUNNER == 'true' && github.event_name != 'pull_request'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 360 # the first run builds every recipe
    concurrency: gpu # a second run would disturb the timings
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install nox
      # The last job gives the verdict.
      - run: nox -s compare -- pytorch triton-main --device cuda --fail-on none --runs runs/gpu
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: runs-gpu
          path: runs/
          overwrite: true

  diff:
    needs: [release, nightly, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/download-artifact@v7
        with:
          pattern: runs-*
          path: runs
          merge-multiple: true
      - name: The releases, each against the oldest
        # No commit here can fix a released Triton, so these findings fail nothing.
        run: |
          mapfile -t releases < <(printf '%s\n' runs/triton-[0-9]*.json | sort -V)
          attnbench diff "${releases[@]}" --fail-on none --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Triton's main against the newest release
        if: ${{ !cancelled() && needs.nightly.result != 'skipped' }}
        run: |
          newest=$(printf '%s\n' runs/triton-[0-9]*.json | sort -V | tail -n 1)
          attnbench diff "$newest" runs/triton-main.json --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
      - name: On the GPU
        if: ${{ !cancelled() && needs.gpu.result != 'skipped' }}
        run: attnbench diff runs/gpu/*.json --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Every job ran to its end
        if: ${{ !cancelled() && (contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled')) }}
        run: |
          echo "**A job failed, so the diffs above may lack its run.**" | tee -a "$GITHUB_STEP_SUMMARY"
          exit 1
