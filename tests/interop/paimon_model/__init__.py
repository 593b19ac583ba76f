"""A model of Paimon's merge engines and changelogs, and the random steps of `test_paimon_model.py`."""

import pytest

pytest.register_assert_rewrite("paimon_model.steps", "paimon_model.table")
