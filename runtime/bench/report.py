"""Writing a sweep's results out, and showing them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onlearn.runtime.bench import plots, tables
from onlearn.runtime.display import print_json, print_table, say
from onlearn.trainer.storage.durable import write_durably


def report(runs: Sequence[dict[str, Any]], folder: Path, as_json: bool = False) -> None:
    rows = tables.rows_of(runs)
    files = tables.files(rows) | {"anytime.png": plots.anytime(rows), "matrices.png": plots.matrices(rows)}
    for name, data in files.items():
        write_durably(folder / name, data, private=False)
    if as_json:
        print_json({"path": str(folder), "summary": tables.summary(rows), "runs": rows})
        return
    headings, *cells = tables.table(rows)
    print_table(headings, cells)
    say(f"Wrote the table, CSV files and plots to {folder}.")
