"""Tests can commit and change the schema, and no other test sees it."""

import pytest
from psycopg import Connection


@pytest.mark.parametrize("total", range(12))
def test_each_test_starts_from_the_template(database: Connection, total: int) -> None:
    assert database.execute("INSERT INTO orders (total) VALUES (%s) RETURNING id", [total]).fetchall() == [(2,)]
    assert database.execute("SELECT count(*) FROM orders").fetchall() == [(2,)]
    database.execute("DROP TABLE orders")
