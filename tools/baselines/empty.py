"""The least that a charm's hook can cost."""

import ops

if __name__ == "__main__":
    ops.main(ops.CharmBase)
