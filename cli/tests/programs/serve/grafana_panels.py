"""Runs the query of every Grafana panel, and prints its dashboard, its title and how many rows it gave.

Grafana itself is not run. SQL goes through ADBC, whose Go client is the one in Grafana's InfluxDB source, with that
source's macros expanded. PromQL goes to the Prometheus that PORTHOLE_TEST_PROMETHEUS names, which scrapes the server.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import adbc_driver_flightsql
import pyarrow as pa
from adbc_driver_manager import AdbcConnection, AdbcStatement, Error

folder, grpc_address, http_url, token = sys.argv[1:]
folder = Path(folder)
DAY = 24 * 60 * 60
# Grafana drops a column of maps or large strings, and takes every timestamp for nanoseconds.
READABLE = {pa.string(), pa.int64(), pa.uint64(), pa.float64(), pa.bool_()}
# /metrics has none of these until the first guest, subscriber or refusal.
LATE_METRICS = {"porthole_events", "porthole_feed_lag_commits", "porthole_refusals"}


def fetch(url, headers=None):
    try:
        with build_opener(ProxyHandler({})).open(Request(url, headers=headers or {}), timeout=30) as response:
            return response.read().decode()
    except HTTPError as error:
        raise AssertionError(f"{error}: {error.read().decode()}") from None


def replaced(text, old, new):
    assert old in text, f"prometheus.yml lacks {old}"
    return text.replace(old, new)


@contextmanager
def prometheus():
    config = replaced((folder / "prometheus.yml").read_text(), "127.0.0.1:7871", urlsplit(http_url).netloc)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "prometheus.yml").write_text(replaced(config, "scrape_interval: 15s", "scrape_interval: 1s"))
        Path(scratch, "porthole.token").write_text(token + "\n")
        program = os.environ["PORTHOLE_TEST_PROMETHEUS"]
        process = subprocess.Popen([program, f"--web.listen-address={address}", "--log.level=error"], cwd=scratch)
        try:
            yield f"http://{address}/api/v1"
        finally:
            process.kill()
            process.wait()


def promql(api, route, **parameters):
    return json.loads(fetch(f"{api}/{route}?{urlencode(parameters)}"))["data"]["result"]


def await_scrapes(api):
    """A rate needs two samples."""
    deadline = time.monotonic() + 40
    while time.monotonic() < deadline:
        try:
            if promql(api, "query", query='sum_over_time(up{job="porthole"}[1m]) >= 2'):
                return
        except (OSError, AssertionError):
            pass  # It is still starting.
        time.sleep(0.2)
    sys.exit(f"Prometheus has not scraped the server: {fetch(f'{api}/targets')}")


def run_sql(connection, target):
    """Gives the number of rows, and the names of the fields and of the labels."""
    start, end = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + it)) for it in (-DAY, 1))
    sql = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 >= '{start}' AND \1 <= '{end}'", target["rawSql"])
    sql = re.sub(r"\$__dateBin\((\w+)\)", r"date_bin(interval '900 second', \1, timestamp '1970-01-01T00:00:00Z')", sql)
    assert not re.search(r"\$|\[\[", sql), "its SQL has a variable, or a macro that this test does not know"
    # Like Grafana, this does not prepare the statement.
    with AdbcStatement(connection) as statement:
        statement.set_sql_query(sql)
        table = pa.RecordBatchReader.from_stream(statement.execute_query()[0]).read_all()
    for field in table.schema:
        is_time = pa.types.is_timestamp(field.type) and field.type.unit == "ns"
        assert is_time or field.type in READABLE, f"Grafana cannot read `{field.name}`, which is {field.type}"
    labels = set()
    if target["format"] == "time_series":
        assert "time" in table.column_names, "it has no column `time`"
        times = table["time"].cast(pa.int64()).to_pylist()
        assert None not in times and times == sorted(times), "it is not in order of time"
        labels = {it.name for it in table.schema if it.type == pa.string()}
    return table.num_rows, set(table.column_names) - labels, labels


def run_promql(api, metrics, target):
    """Gives the number of series, their names, and their labels."""
    query = target["expr"].replace("$__rate_interval", "1m").replace("$__range", f"{DAY}s")
    # To Prometheus, a misspelt metric is only an empty one.
    for name in re.findall(r"porthole_\w+", query):
        assert re.sub(r"_(total|bucket)$", "", name) in metrics | LATE_METRICS, f"the server has no metric `{name}`"
    now = time.time()
    if target.get("instant"):
        series = promql(api, "query", query=query)
    else:
        series = promql(api, "query_range", query=query, start=now - 60, end=now, step=1)
    legend, names = target.get("legendFormat", ""), set()
    for it in series:
        name = legend
        for label in re.findall(r"{{(\w+)}}", legend):
            assert label in it["metric"], f"it has no label `{label}`"
            name = name.replace("{{" + label + "}}", it["metric"][label])
        names.add(name)
    return len(series), names, set()


def check(dashboard, panel, run):
    assert panel.get("description"), "it has no description"
    source = "uid: {uid}\n    type: {type}\n".format(**panel["datasource"])
    assert source in (folder / "provisioning/datasources/porthole.yaml").read_text(), "its source is not provisioned"
    assert panel["targets"], "it has no query"
    fields, labels = set(), set()
    for target in panel["targets"]:
        rows, its_fields, its_labels = run(target)
        print(dashboard, panel["title"], rows, sep="\t")
        fields |= its_fields
        labels |= its_labels
    config = panel["fieldConfig"]
    for label in re.findall(r"__field\.labels\.(\w+)", json.dumps(config)):
        assert label in labels, f"it has no label `{label}`"
    assert "links" not in config["defaults"], "every column is a link"
    for override in config["overrides"]:
        name = override["matcher"]["options"]
        assert name in fields, f"it has no column `{name}`"
        is_link = any(it["id"] == "links" for it in override["properties"])
        assert not is_link or name in ("Session", "Incident"), f"`{name}` is a link, and is not one of Porthole's ids"


def check_all(source_type, run):
    for dashboard, panel in panels:
        if panel["datasource"]["type"] == source_type:
            try:
                check(dashboard, panel, run)
            except (AssertionError, Error, KeyError, OSError, pa.ArrowException) as error:
                failures.append(f"{dashboard}: {panel['title']}: {error}")


files = sorted(folder.glob("dashboards/*.json"))
panels = [(it.stem, panel) for it in files for panel in json.loads(it.read_text())["panels"]]
assert {panel["datasource"]["type"] for _, panel in panels} == {"influxdb", "prometheus"}
failures = []
bearer = f"Bearer {token}"
headers = {"adbc.flight.sql.authorization_header": bearer, "adbc.flight.sql.rpc.call_header.database": "porthole"}
metrics = set(re.findall(r"^# TYPE (\w+)", fetch(f"{http_url}/metrics", {"authorization": bearer}), re.MULTILINE))
with (
    prometheus() as api,
    adbc_driver_flightsql.connect(f"grpc://{grpc_address.split('://')[-1]}", headers) as database,
    AdbcConnection(database) as connection,
):
    with AdbcStatement(connection) as statement:
        statement.set_sql_query("select 1")
        assert len(statement.execute_partitions()[0]) == 1, "Grafana takes exactly one endpoint"
    check_all("influxdb", lambda target: run_sql(connection, target))
    await_scrapes(api)
    check_all("prometheus", lambda target: run_promql(api, metrics, target))
sys.exit("\n".join(failures) or None)
