# The name, options and actions are in metadata.yaml, config.yaml and actions.yaml.
type: charm
# 22.04 is the base of the earlier metallb charm, which a refresh has to match.
# Some dependencies are compiled, so each architecture has its own build.
platforms:
  ubuntu@22.04:amd64:
  ubuntu@22.04:arm64:
  ubuntu@24.04:amd64:
  ubuntu@24.04:arm64:
parts:
  charm:
    # Not the python plugin, which needs a newer pip than Ubuntu 22.04 has.
    plugin: uv
    source: .
    build-snaps: [astral-uv]
  files:
    plugin: dump
    source: .
    stage: [upstream, icon.svg, LICENSE]
