# Add to .gitlab-ci.yml.
slicecheck:
  image: debian:bookworm-backports # It has QEMU 10 and OpenSBI 1.5.1.
  timeout: 30m
  variables:
    GIT_SUBMODULE_STRATEGY: normal
  before_script:
    - apt-get update
    - apt-get install --yes --no-install-recommends ca-certificates device-tree-compiler make python3-venv
    - apt-get install --yes --no-install-recommends --target-release bookworm-backports opensbi qemu-system-riscv
    - python3 -m venv /opt/slicecheck
    - /opt/slicecheck/bin/pip install './tools/slicecheck[attacks,scan]'
    - export PATH="/opt/slicecheck/bin:$PATH"
  script:
    - make
    - mkdir -p reports
    - slicecheck gate --report json=reports/report.json --report html=reports/report.html --report junit=reports/junit.xml
  artifacts:
    when: always
    paths:
      - reports
      - slicecheck-replays
    reports:
      junit: reports/junit.xml
