name: Long runs
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
permissions: {}

jobs:
  long:
    strategy:
      fail-fast: false
      matrix:
        tests: [unit, lab, traffic]
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: ./.github/actions/lab
      - uses: ./.github/actions/traffic-lab
        if: matrix.tests == 'traffic'
      - run: sudo --preserve-env env "PATH=$PATH" ./dev tox -e "$TESTS" -- --long -m long
        env:
          TESTS: ${{ matrix.tests }}
