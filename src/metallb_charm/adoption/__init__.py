"""What becomes of another installer's MetalLB, and the config that keeps it as it is."""
