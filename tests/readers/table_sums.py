"""usage: table_sums.py FILE EVENT

Reads a .jsonl, .csv or .parquet export with DuckDB, and prints its sums as JSON.
"""

import json
import sys

import duckdb


def main(path: str, event: str) -> None:
    if path.endswith(".jsonl"):
        source = "read_json($path, sample_size = -1) WHERE type = 'slice'"
        own, hardirq = f'counts."{event}"', f'hardirq."{event}"'
    else:
        is_csv = path.endswith(".csv")
        source = "read_csv($path)" if is_csv else "read_parquet($path)"
        own, hardirq = f'"{event}"', f'"hardirq.{event}"'
    sums = {
        "slices": "count(*)",
        "measured": f"count({own})",
        "duration_ns": "sum(duration_ns)",
        "count": f"sum({own})",
        "hardirq": f"sum({hardirq})",
        "idle_slices": "count(*) FILTER (pid = 0)",
    }
    query = f"SELECT {', '.join(sums.values())} FROM {source}"
    row = duckdb.execute(query, {"path": path}).fetchall()[0]
    print(json.dumps(dict(zip(sums, row, strict=True))))


if __name__ == "__main__":
    main(*sys.argv[1:])
