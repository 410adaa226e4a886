# Add to .gitlab-ci.yml.
slicecheck:
  image: debian:13 # It has QEMU 10.
  timeout: 30m
  variables:
    GIT_SUBMODULE_STRATEGY: normal
  before_script:
    - apt-get update
    - apt-get install --yes --no-install-recommends ca-certificates device-tree-compiler make opensbi python3-venv qemu-system-riscv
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
