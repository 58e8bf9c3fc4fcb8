"""Gives every test a database of its own. libpq's environment variables choose the server and the role."""

from collections.abc import Iterator
from uuid import uuid4

import pytest
from psycopg import Connection, connect, sql

# If a run is killed, its clones expire.
LIFETIME = "6 hours"


def build_schema(connection: Connection) -> None:
    """Run your migrations here."""
    connection.execute("CREATE TABLE orders (id serial PRIMARY KEY, total numeric NOT NULL)")
    connection.execute("INSERT INTO orders (total) VALUES (9.99)")


@pytest.fixture(scope="session")
def admin() -> Iterator[Connection]:
    """A connection to a database in which CREATE EXTENSION pg_clone has been run."""
    with connect(dbname="postgres", autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="session")
def template(admin: Connection) -> Iterator[str]:
    """The name of a snapshot that has the schema. Each xdist worker builds its own."""
    draft, snapshot = f"draft_{uuid4().hex}", f"template_{uuid4().hex}"
    admin.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(draft)))
    try:
        with connect(dbname=draft, autocommit=True) as connection:
            build_schema(connection)
            # Otherwise merely reading a clone would write to it.
            connection.execute("VACUUM (FREEZE, ANALYZE)")
        admin.execute("SELECT snapshot_database(%s, %s, expires_in => %s)", [draft, snapshot, LIFETIME])
    finally:
        admin.execute(sql.SQL("DROP DATABASE {}").format(sql.Identifier(draft)))
    yield snapshot
    admin.execute("SELECT drop_clone(%s)", [snapshot])


@pytest.fixture
def database(admin: Connection, template: str) -> Iterator[Connection]:
    """A connection to a new clone. `database.info.dbname` is its name, for code that connects by itself."""
    name = f"test_{uuid4().hex}"
    admin.execute("SELECT clone_database(%s, %s, expires_in => %s)", [template, name, LIFETIME])
    try:
        with connect(dbname=name, autocommit=True) as connection:
            yield connection
    finally:
        admin.execute("SELECT drop_clone(%s, force => true)", [name])
