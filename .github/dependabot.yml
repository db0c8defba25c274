version: 2
updates:
  - package-ecosystem: uv
    directory: /
    schedule: {interval: weekly}
    groups:
      python: {patterns: ["*"]}
    ignore:
      # pytest-operator's pytest-asyncio fails under pytest 9.2.
      - {dependency-name: pytest, versions: [">=9.2"]}
      # The unit tests run on Python 3.10, which later ones drop.
      - {dependency-name: hypothesis, versions: [">=6.169"]}
      - {dependency-name: coverage, versions: [">=7.17"]}
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: monthly}
  - package-ecosystem: terraform
    directory: /terraform
    schedule: {interval: monthly}
