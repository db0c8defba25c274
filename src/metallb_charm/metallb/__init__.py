"""MetalLB's own rules, as pure functions."""
