name: Release to edge
on:
  push:
    branches: [main]
permissions: {}
concurrency: release

jobs:
  checks:
    permissions: {contents: read}
    uses: ./.github/workflows/checks.yaml

  release:
    needs: checks
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: charmhub
    permissions: {contents: read}
    steps:
      # Outside a project, `charmcraft upload` crashes after the upload and before the release.
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v8
        with: {pattern: charm-*, merge-multiple: true}
      - run: sudo snap install charmcraft --classic
      - name: Upload the files that the checks built
        run: for charm in ./*.charm; do charmcraft upload "$charm" --release latest/edge; done
        env:
          CHARMCRAFT_AUTH: ${{ secrets.CHARMCRAFT_AUTH }}
