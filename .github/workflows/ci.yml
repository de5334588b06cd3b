name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Pinned versions, python: "3.11", command: .ci/run }
          - { name: Every algorithm, python: "3.11", command: make test-all }
          - { name: Oldest versions, python: "3.12", command: make test-oldest }
          - { name: Newest versions, python: "3.13", command: make test-newest }
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: ${{ matrix.command }}

  # A user's first commands. These jobs have not been run yet.
  first-hour:
    name: First commands on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: python -m pip install --constraint requirements.txt .
      - working-directory: ${{ runner.temp }}
        run: |
          offbench doctor
          offbench data import offbench/pendulum/mixed-v0 --out log
          offbench train iql --dataset log --steps 200 --out run
          offbench benchmark quick --algorithms bc iql
          offbench leaderboard check
          offbench leaderboard build --out site
