name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian packages every server that the tests need, except MySQL.
    container: rust:1-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      # Debian 12's Node is too old for the clients and the linters.
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      # scripts/test installs MySQL with it.
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run
