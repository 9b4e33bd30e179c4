name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each run is the baseline of the next.
concurrency: nightly

jobs:
  compile:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5, 6]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./
        with:
          name: compile
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          args: --matrix full --triton '>=2.0' --triton nightly --mode compile --arch sm_80 --arch sm_86 --arch sm_90

  report:
    needs: compile
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./
        with:
          name: compile
          merge: true

  gpu:
    # The repository variable GPU_RUNNER is the label of a self-hosted runner. Without one, the job would wait a day.
    if: vars.GPU_RUNNER != ''
    runs-on: [self-hosted, "${{ vars.GPU_RUNNER }}"]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./
        with:
          name: gpu
          # A release that is older than the card would leave every night incomplete.
          args: --matrix full --triton '>=3.3' --triton nightly --mode gpu
