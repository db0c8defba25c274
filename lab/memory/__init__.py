"""A cluster in memory, for unit tests. The lab stays the judge of how Kubernetes behaves."""
