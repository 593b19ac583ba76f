"""The kinds of table, each a set of Paimon's own options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    """Every table has the key `k`, the partition column `p`, the sequences `g` and `h`, and values."""

    options: dict[str, str]
    has_key: bool = True
    is_cross_partition: bool = False

    @property
    def engine(self) -> str:
        return self.options.get("merge-engine", "deduplicate")

    @property
    def producer(self) -> str:
        return self.options.get("changelog-producer", "none")

    @property
    def has_sequence(self) -> bool:
        return "sequence.field" in self.options

    @property
    def has_row_kind(self) -> bool:
        return "rowkind.field" in self.options

    @property
    def has_vectors(self) -> bool:
        return "deletion-vectors.enabled" in self.options

    @property
    def removes_on_delete(self) -> bool:
        return f"{self.engine}.remove-record-on-delete" in self.options

    @property
    def compacts_each_write(self) -> bool:
        return self.has_key and (self.has_vectors or self.engine == "first-row" or self.producer == "lookup")

    @property
    def groups(self) -> dict[str, str]:
        """The sequence of each column that is in a sequence group."""
        found = {key.split(".")[1]: value for key, value in self.options.items() if key.endswith(".sequence-group")}
        return {column: sequence for sequence, columns in found.items() for column in [sequence, *columns.split(",")]}

    @property
    def retractions(self) -> list[str]:
        """The kinds of retraction whose effect does not depend on which files were merged first."""
        if self.removes_on_delete:
            return ["-D"]
        takes_both = self.engine == "deduplicate" or "fields.b.ignore-retract" in self.options
        return ["-U", "-D"] if self.has_key and takes_both else []

    def function(self, column: str) -> str | None:
        return self.options.get(f"fields.{column}.aggregate-function")


FIXED = {"bucket": "2"}
DYNAMIC = {"bucket": "-1", "dynamic-bucket.target-row-num": "4"}
SEQUENCE = {"sequence.field": "g"}
ROW_KIND = {"rowkind.field": "op"}
VECTORS = {"deletion-vectors.enabled": "true"}
LOOKUP = {"changelog-producer": "lookup"}
FIRST_ROW = {"merge-engine": "first-row"}
PARTIAL = {"merge-engine": "partial-update"}
GROUPS = {"fields.g.sequence-group": "b", "fields.h.sequence-group": "a", "fields.a.aggregate-function": "sum"}
# The sum shows a row that was merged twice, and the list shows the order.
AGGREGATION = {
    "merge-engine": "aggregation",
    "fields.g.aggregate-function": "max",
    "fields.a.aggregate-function": "sum",
    "fields.b.aggregate-function": "listagg",
}
ONLY_THE_SUM_RETRACTS = {f"fields.{column}.ignore-retract": "true" for column in ["g", "h", "b", "c", "op"]}
APPEND_BUCKETS = FIXED | {"bucket-key": "k"}

KINDS = {
    "fixed_buckets": Kind(FIXED),
    "dynamic_buckets": Kind(DYNAMIC),
    "sequence": Kind(FIXED | SEQUENCE),
    "sequence_row_kind": Kind(DYNAMIC | SEQUENCE | ROW_KIND),
    "partial": Kind(FIXED | PARTIAL),
    "partial_removal": Kind(FIXED | PARTIAL | ROW_KIND | {"partial-update.remove-record-on-delete": "true"}),
    "partial_groups": Kind(FIXED | PARTIAL | GROUPS),
    "aggregation": Kind(DYNAMIC | AGGREGATION),
    "aggregation_retraction": Kind(FIXED | AGGREGATION | ONLY_THE_SUM_RETRACTS | ROW_KIND),
    "aggregation_removal": Kind(FIXED | AGGREGATION | {"aggregation.remove-record-on-delete": "true"}),
    "first_row": Kind(FIXED | FIRST_ROW),
    "first_row_lookup": Kind(DYNAMIC | FIRST_ROW | LOOKUP),
    "vectors": Kind(DYNAMIC | VECTORS),
    "vectors_sequence": Kind(FIXED | VECTORS | SEQUENCE | ROW_KIND),
    "vectors_aggregation": Kind(FIXED | VECTORS | AGGREGATION),
    "input": Kind(FIXED | ROW_KIND | {"changelog-producer": "input"}),
    "lookup": Kind(FIXED | LOOKUP),
    "lookup_aggregation": Kind(FIXED | LOOKUP | AGGREGATION),
    "lookup_vectors": Kind(FIXED | LOOKUP | VECTORS | SEQUENCE | {"changelog-producer.row-deduplicate": "true"}),
    "full_compaction": Kind(FIXED | {"changelog-producer": "full-compaction"}),
    "cross_partition": Kind(DYNAMIC, is_cross_partition=True),
    "cross_partition_partial": Kind(DYNAMIC | PARTIAL, is_cross_partition=True),
    "append": Kind({}, has_key=False),
    "append_vectors": Kind(VECTORS, has_key=False),
    "append_buckets_vectors": Kind(APPEND_BUCKETS | VECTORS, has_key=False),
}
