name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # A test runs the first release from the history.
      - id: python
        uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # For scripts/install-tools. In CI, a test whose program is missing fails.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Allow unprivileged user namespaces, which the sandbox tests use
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run every check as root, which the tests' namespaces and containers need
        run: sudo env "PATH=$HOME/micromamba-bin:$PATH" "PYTHON=$PYTHON" .ci/run
        env:
          PYTHON: ${{ steps.python.outputs.python-path }}
