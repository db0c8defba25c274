name: Checks
on:
  pull_request:
  workflow_call:
permissions: {}

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v7
        # With history, since tests upgrade from the last release's commit.
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: ./.github/actions/lab
      - name: Fetch the charms that consume the relations, whose code the tests run
        run: |
          get() {
            git init -q "$RUNNER_TEMP/cos/$1"
            git -C "$RUNNER_TEMP/cos/$1" fetch -q --depth=1 "https://github.com/canonical/$1" "$2"
            git -C "$RUNNER_TEMP/cos/$1" checkout -q FETCH_HEAD
          }
          get prometheus-k8s-operator 432c227d6561181714a12928e43806b280a31492
          get opentelemetry-collector-k8s-operator 2a778670309763cd21586fba7faad91f8772c88a
          get grafana-k8s-operator 382e4636b6dfd2dd48efd45cb03284f4ba6952c4
      # The runner comes with conda, which installs the control plane.
      - run: .ci/run
        env:
          METALLB_COS_CHECKOUTS: ${{ runner.temp }}/cos

  traffic:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: ./.github/actions/lab
      - uses: ./.github/actions/traffic-lab
      - run: sudo --preserve-env env "PATH=$PATH" ./dev traffic

  pack:
    strategy:
      matrix:
        base: ["22.04", "24.04"]
        arch: [amd64, arm64]
    runs-on: ubuntu-24.04${{ matrix.arch == 'arm64' && '-arm' || '' }}
    timeout-minutes: 30
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - name: Set up Charmcraft, and LXD for it to build each base in
        run: |
          sudo snap install concierge --classic
          sudo concierge prepare -p crafts
      - run: charmcraft pack --platform "$PLATFORM"
        env:
          PLATFORM: ubuntu@${{ matrix.base }}:${{ matrix.arch }}
      - uses: actions/upload-artifact@v7
        with:
          name: charm-${{ matrix.base }}-${{ matrix.arch }}
          path: "*.charm"
          if-no-files-found: error

  integration:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        include:
          - {base: "22.04", juju: 3.6/stable, backend: juju}
          - {base: "24.04", juju: 3.6/stable, backend: juju}
          # pytest-operator's libjuju refuses Juju 4.
          - {base: "24.04", juju: 4.0/stable, backend: jubilant}
    env:
      CHANNEL: ${{ matrix.juju }}
      BACKEND: ${{ matrix.backend }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v8
        with:
          name: charm-${{ matrix.base }}-amd64
      - name: Set up MicroK8s and Juju
        run: |
          sudo snap install concierge --classic
          sudo concierge prepare -c .github/concierge.yaml --juju-channel "$CHANNEL"
      - run: METALLB_CHARM="$(realpath ./*.charm)" ./dev tox -e integration -- -x --backend "$BACKEND"
