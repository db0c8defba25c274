"""Text to values. An ordinary spelling means the same as the clean one; the rest raises Invalid."""
