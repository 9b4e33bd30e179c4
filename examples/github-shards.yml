# A project's own tests on every Triton from 3.0, each night, on four hosted runners.
# Save it in .github/workflows/, and replace OWNER with the account that holds triton-compat.
name: Triton compatibility

on:
  schedule:
    - cron: "23 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
      - uses: OWNER/triton-compat@main
        with:
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          args: tests/ --with . --triton '>=3.0' --triton nightly --arch sm_80 --arch sm_90

  report:
    needs: shard
    if: ${{ !cancelled() }} # also after a shard has failed: the report names what is missing
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/triton-compat@main
        with:
          merge: true
          args: --require '>=3.2'
