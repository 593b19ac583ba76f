"""Runs `.slt` files with their tables on the emulators of GCS and Azure.

By default it runs a few that reach each kind of request. `SLT=part,part` picks others, and `SLT=.slt` runs all.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.azurite import azurite_server
from support.bucket_mocks import GcsMock, serving
from support.oracles import Oracles
from support.server import ROOT

FEW = "ddl_tables,dml_merge,maintenance_history"


def passes(store):
    print(f"The .slt files on {store.root}", flush=True)
    keys = "".join(f'"{key}" = "{value}"\n' for key, value in store.properties().items())
    environment = {"SLT": FEW, **os.environ, "SLT_STORE": store.root, "SLT_STORE_KEYS": keys}
    command = ["cargo", "test", "--quiet", "--locked", "--workspace", "--test", "suite", "slt::files"]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, azurite_server(Oracles(), Path(folder)) as azure:
        with serving(GcsMock()) as gcs:
            outcomes = [passes(gcs), passes(azure)]
    sys.exit(0 if all(outcomes) else 1)
