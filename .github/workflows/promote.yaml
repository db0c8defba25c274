name: Promote
on:
  workflow_dispatch:
    inputs:
      from:
        description: The channel to take the revisions from
        type: choice
        options: [latest/edge, latest/beta, latest/candidate]
      to:
        description: The channel to release them to
        type: choice
        options: [latest/beta, latest/candidate, latest/stable]
permissions: {}
concurrency: release

jobs:
  promote:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: charmhub
    steps:
      - run: sudo snap install charmcraft --classic
      - run: charmcraft promote --yes --name metallb --from-channel "$FROM" --to-channel "$TO"
        env:
          CHARMCRAFT_AUTH: ${{ secrets.CHARMCRAFT_AUTH }}
          FROM: ${{ inputs.from }}
          TO: ${{ inputs.to }}
