"""Each guard both ways: it holds the harmful change, and lets the ordinary one through."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.helpers")
