# Save as .github/workflows/slicecheck.yml.
name: slicecheck

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    container: debian:bookworm-backports # It has QEMU 10 and OpenSBI 1.5.1.
    timeout-minutes: 30
    steps:
      - name: Install system packages
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ca-certificates device-tree-compiler git make python3-venv
          apt-get install --yes --no-install-recommends --target-release bookworm-backports opensbi qemu-system-riscv
      - uses: actions/checkout@v4
        with:
          submodules: true
          persist-credentials: false
      - name: Install slicecheck
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install './tools/slicecheck[attacks,scan]'
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Build
        run: make
      - name: Gate
        run: |
          mkdir -p reports
          slicecheck gate --report json=reports/report.json --report html=reports/report.html \
            --report sarif=reports/report.sarif --report markdown="$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: slicecheck
          path: |
            reports
            slicecheck-replays
