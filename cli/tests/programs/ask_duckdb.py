"""ask_duckdb.py STORE QUERY: prints the seconds that DuckDB took, and then its rows as JSON lines.

Starting Python and loading DuckDB are not counted.
"""

import json
import re
import sys
import time
from pathlib import Path

import duckdb


def main(store: Path, query: str) -> None:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table in store.glob("tables/*"):
        files = f"read_parquet('{table}/*/*.parquet', hive_partitioning = false)"
        query = re.sub(rf"\b(from|join) {table.name}\b", rf"\1 {files}", query)
    start = time.perf_counter()
    answer = connection.execute(query)
    rows = answer.fetchall()
    print(time.perf_counter() - start)
    names = [column[0] for column in answer.description]
    for row in rows:
        print(json.dumps(dict(zip(names, row, strict=True))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
