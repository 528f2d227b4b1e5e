name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm
      options: --privileged # The tests start a Slurm in a network namespace of its own.
    steps:
      - uses: actions/checkout@v4
      - name: Lint, dry runs and tests
        run: .ci/run
