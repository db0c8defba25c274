"""Kubernetes, with no word of MetalLB."""
