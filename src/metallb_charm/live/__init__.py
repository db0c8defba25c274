"""What is in the cluster, read through one Snapshot."""
