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
    plugin: python
    source: .
    python-requirements: [requirements.txt]
    build-environment:
      - PIP_NO_BINARY: ":none:"
  files:
    plugin: dump
    source: .
    stage: [upstream, icon.svg, LICENSE]
