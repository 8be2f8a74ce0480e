"""Runs' metrics as a pandas frame."""

from pathlib import Path

import pandas as pd

from rlhydra.analysis.evaluated import read_runs_or_evaluations
from rlhydra.analysis.grouping import INPUTS, as_text, make_groups, mark_variants, varying_keys
from rlhydra.analysis.results import mark_paused
from rlhydra.system.files import Location


def load_results(*directories: Location, final: bool = False) -> pd.DataFrame:
    """A row for each row of metrics, with `run`, `status`, the swept keys, `env` and `seed`.

    With `final`, a row for each run, whose metrics are empty unless it has finished. A run without
    metrics has such a row either way. If seeds differ in their data or code, `inputs` says how.
    """
    results = read_runs_or_evaluations([Path(directory).expanduser() for directory in directories])
    mark_paused(results)
    varying = varying_keys(readable := [result for result in results if result.settings])
    kept_apart = [mark_variants(group.runs) for group in make_groups(readable, varying)]
    keys = list(dict.fromkeys(["agent", *varying, "env", "seed"]))
    records = []
    for result in results:
        labels: dict[str, object] = {"run": str(result.path), "status": result.status}
        for key in keys:
            value = result.settings.get(key)
            labels[key] = as_text(value) if isinstance(value, list) else value  # so that it groups
        if any(kept_apart):
            labels[INPUTS] = result.variant
        rows = (result.evaluations[-1:] if result.counts else []) if final else result.rows
        records += [labels | row for row in rows or [{}]]
    return pd.DataFrame(records)
