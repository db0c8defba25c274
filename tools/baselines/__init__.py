"""The charms that the benchmark compares with. Each module is a whole `src/charm.py`."""
