"""The lab with MetalLB's real controller and speakers, on a network of its own. It needs root."""
