"""Queries with ADBC, as a notebook or a BI tool would."""

import sys

import pytest
from adbc_driver_flightsql import dbapi

url, token = sys.argv[1:]
header = {"adbc.flight.sql.authorization_header": f"Bearer {token}"}
with dbapi.connect(url, db_kwargs=header, autocommit=True) as connection, connection.cursor() as cursor:
    assert connection.adbc_get_info()["vendor_name"] == "Porthole"
    [catalog] = connection.adbc_get_objects().read_all().to_pylist()
    tables = {it["table_name"]: it for it in catalog["catalog_db_schemas"][0]["db_schema_tables"]}
    assert tables["sessions"]["table_type"] == "VIEW" and len(tables) > 25
    assert "argv" in connection.adbc_get_table_schema("execs").names
    for table in ["sessions", "events", "findings", "flows", "execs where false"]:
        cursor.execute(f"select * from {table}")
        assert (cursor.fetch_arrow_table().num_rows == 0) == table.endswith("false"), table
    cursor.execute("select labels['team'], cast(7 as varchar) from sessions where name = $1", ("build",))
    assert cursor.fetchall() == [("red", "7")]
    cursor.execute("select value from range(1000000)")
    assert cursor.fetch_arrow_table().num_rows == 1000000
    with pytest.raises(dbapi.Error, match="the nearest is `execs`"):
        cursor.execute("select * from exec")
    with pytest.raises(dbapi.Error, match="can only read"):
        cursor.execute("create table t as select 1")

login = {"username": "anyone", "password": token}
with dbapi.connect(url, db_kwargs=login, autocommit=True) as connection, connection.cursor() as cursor:
    cursor.execute("select 1")
    assert cursor.fetchall() == [(1,)]
