"""The command line, and the list of workloads."""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from . import (
    chart,
    commits,
    compaction,
    crowd,
    growth,
    ingest,
    json_queries,
    keyed,
    long_lists,
    memory,
    planning,
    repeats,
    stopping,
    streams,
    tpch,
    wide,
    workers,
)
from .bench import FORMATS, Bench
from .inputs import Inputs
from .report import Report

ROOT = Path(__file__).resolve().parents[2]

WORKLOADS: dict[str, Callable[[Bench], None]] = {
    "ingest": ingest.json_text,
    "ingest-bytes": ingest.variant_bytes,
    "json-queries": json_queries.beside_peers,
    "json-documents": json_queries.whole_documents,
    "json-compaction": compaction.shredded,
    "compaction": compaction.beside_peers,
    "page-index": compaction.page_index,
    "tpch": tpch.queries_and_merge,
    "first-tpch": tpch.first_runs,
    "latency": commits.select_one,
    "commits": commits.one_row_inserts,
    "streams-clients": streams.many_clients,
    "streams-s3": streams.distant_store,
    "streams-select": streams.select_one,
    "streams-scan": streams.scan_after_commits,
    "keyed-reads": keyed.reads,
    "keyed-merge": keyed.merge,
    "keyed-bytes": keyed.bytes_written,
    "keyed-upserts": keyed.upserts,
    "growth-ingest": growth.ingest,
    "growth-compaction": growth.compaction,
    "growth-merge": growth.merge,
    "growth-planning": growth.planning,
    "planning-partition": planning.one_partition,
    "planning-million": planning.million_files,
    "planning-deletes": planning.equality_deletes,
    "planning-wide": wide.merge,
    "planning-lists": long_lists.lists,
    "planning-stop": stopping.in_planning,
    "memory": memory.four_times_the_limit,
    "repeated-values": repeats.peaks,
    "wide-stretches": repeats.stretches,
    "crowd-memory": crowd.under_the_limit,
    "crowd-latency": crowd.beside_endless_joins,
    "workers": workers.one_against_two,
    "soak": commits.soak,
}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<20}{workload.__doc__}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures a Boathouse server beside its peers.",
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("only", nargs="*", metavar="WORKLOAD", help="run these, or all that start so (default: all)")
    parser.add_argument("--skip", action="append", default=[], metavar="WORKLOAD", help="leave these out")
    parser.add_argument("--binary", type=Path, help="the server (default: BOATHOUSE_BIN, or else the release build)")
    parser.add_argument("--figures", type=Path, metavar="FILE", help="keep the figures here, apart from other builds'")
    parser.add_argument("--scale", type=float, default=1.0, help="the size of the inputs (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="runs for each median; slow peers run once (default: 3)")
    parser.add_argument("--format", choices=FORMATS, help="only this table format")
    parser.add_argument("--no-spark", action="store_true", help="leave out the slowest peer")
    parser.add_argument("--folder", type=Path, default=ROOT / "target/bench", help="for inputs, tables and figures")
    parser.add_argument("--prepare", action="store_true", help="only generate the inputs")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the latest figures of each workload, as SVG")
    arguments = parser.parse_args()
    for prefix in [*arguments.only, *arguments.skip]:
        if not matching(prefix):
            parser.error(f"no workload starts with {prefix!r}")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    return arguments


def matching(prefix: str) -> list[str]:
    return [prefix] if prefix in WORKLOADS else [name for name in WORKLOADS if name.startswith(prefix)]


def main() -> int:
    arguments = parse_arguments()
    folder = arguments.folder.resolve()
    inputs = Inputs(folder / f"inputs-{arguments.scale:g}", arguments.scale)
    if arguments.prepare:
        inputs.prepare()
        return 0
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    binary = Path(arguments.binary or os.environ.get("BOATHOUSE_BIN", target / "release/boathouse")).resolve()
    if not binary.is_file():
        sys.exit(f"{binary} is missing: run `cargo build --release --workspace`, or give --binary")

    skipped = {name for prefix in arguments.skip for name in matching(prefix)}
    names = [name for prefix in arguments.only or [""] for name in matching(prefix) if name not in skipped]
    formats = [arguments.format] if arguments.format else FORMATS
    figures = arguments.figures or folder / f"figures-{arguments.scale:g}.json"
    everything, failed = Report(), []
    for name in names:
        print(f"== {name}", flush=True)
        started, scratch = time.monotonic(), Path(tempfile.mkdtemp(prefix="run-", dir=folder))
        report = Report()
        try:
            WORKLOADS[name](Bench(binary, scratch, inputs, report, arguments.runs, formats, not arguments.no_spark))
        except Exception:
            traceback.print_exc()
            failed.append(name)
        finally:
            shutil.rmtree(scratch)
        print(f"   took {time.monotonic() - started:.0f} s", flush=True)
        report.save(name, figures)
        everything.ratios += report.ratios
    everything.print_ratios()
    if arguments.chart:
        chart.draw(figures, arguments.chart)
    if failed:
        print(f"FAILED: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
