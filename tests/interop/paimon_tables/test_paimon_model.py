"""Java Paimon and Boathouse take turns to write and compact each kind of table, and both must read the model's rows.

MODEL_SEEDS (such as `7` or `1-50`) and MODEL_STEPS choose other or longer runs. A failure prints its seed and steps.
"""

import os
from random import Random

import pytest

from paimon_model.kinds import KINDS
from paimon_model.steps import Steps
from paimon_model.table import Table

FIRST_SEED, _, LAST_SEED = os.environ.get("MODEL_SEEDS", "1").partition("-")
SEEDS = range(int(FIRST_SEED), int(LAST_SEED or FIRST_SEED) + 1)
STEPS = int(os.environ.get("MODEL_STEPS", "15"))
# PyPaimon refuses sequence groups, removal on delete and `ignore-retract`.
READ_BY_PYPAIMON = [
    *("sequence_row_kind", "partial", "aggregation", "first_row", "vectors"),
    *("input", "lookup", "full_compaction", "cross_partition", "append_vectors"),
]


def start(table, seed):
    print(f"MODEL_SEEDS={seed} MODEL_STEPS={STEPS}")
    return Steps(table, Random(table.name))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_java_and_boathouse_take_turns(module_server, java, kind, seed):
    steps = start(Table(module_server, f"{kind}_{seed}", KINDS[kind], java=java), seed)
    steps.run(STEPS)
    # This brings out what a full-compaction changelog still owes.
    steps.checked(lambda: steps.compact("full"))
    steps.checked(lambda: steps.clean(retained=1))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", READ_BY_PYPAIMON)
def test_pypaimon_reads_them_with_a_variant(module_server, python, kind, seed):
    start(Table(module_server, f"{kind}_variant_{seed}", KINDS[kind], python=python), seed).run(STEPS * 2 // 3)


@pytest.mark.parametrize("in_transaction", [False, True], ids=["alone", "in a transaction"])
@pytest.mark.parametrize("vectors", ["false", "true"], ids=["rewrites", "vectors"])
def test_a_stream_sees_just_the_rows_that_a_merge_inserts(db, t, java, vectors, in_transaction):
    db.execute(
        f"CREATE TABLE t (k INT, s STRING) TBLPROPERTIES ('deletion-vectors.enabled' = '{vectors}')",
        "INSERT INTO t VALUES (1, 'kept'), (2, 'old'), (3, 'gone')",
    )
    merge = """MERGE INTO t USING (VALUES (2, 'updated'), (3, NULL), (4, 'new')) c(k, s) ON t.k = c.k
        WHEN MATCHED AND c.s IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
    insert = "INSERT INTO t VALUES (5, 'also new')"
    db.execute(*(["BEGIN", merge, insert, "COMMIT"] if in_transaction else [merge, insert]))
    inserted = [("4", "new"), ("5", "also new")]
    for step in ["SELECT 1", "CALL sys.compact('t')"]:
        db.execute(step)
        assert sorted((kind, *row) for *_, kind, row in java.stream(t, start=2)) == [("+I", *row) for row in inserted]
        assert java.rows(t) == [("1", "kept"), ("2", "updated"), *inserted]
