"""Connections to SQLite or PostgreSQL, and the database's version."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy import (
    URL,
    Column,
    Connection,
    CursorResult,
    Engine,
    Table,
    create_engine,
    event,
    inspect,
    make_url,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.service.schema import REVISION

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

WAIT_SECONDS = 5
_MIGRATION_LOCK = int.from_bytes(b"slicechk")
_PLANS_TO_AVOID = "enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "jit"
_DRIVERS = dict.fromkeys(("postgres", "postgresql", "postgresql+psycopg"), "postgresql+psycopg")


class DatabaseError(OSError):
    """The service's database cannot be reached or did not answer."""


def parse_url(text: str) -> URL:
    """The message never quotes the text, which may hold a password."""
    try:
        url = make_url(text)
        if url.drivername != "sqlite":
            return url.set(drivername=_DRIVERS[url.drivername])
        if url.database not in (None, "", ":memory:") and not url.query and not url.host:
            return url
    except (ArgumentError, KeyError, ValueError):
        pass
    raise VerifierError("expected a database such as postgresql://USER@HOST/NAME or sqlite:///FILE")


def _revision(connection: Connection) -> object:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _upgrade(connection: Connection) -> None:
    from alembic import command, config, util  # Slow to import, and seldom needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option(
        "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
    )
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        raise VerifierError(f"the database is from a newer slicecheck: {error}") from error


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.is_sqlite = url.drivername == "sqlite"
        self._engines = {durable: self._engine(durable) for durable in (True, False)}

    def _engine(self, durable: bool) -> Engine:
        if self.is_sqlite:
            limits = {"timeout": WAIT_SECONDS}
            settings = [f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}"]
        else:
            limits = {"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": 1000 * WAIT_SECONDS}
            settings = [f"SET lock_timeout = '{WAIT_SECONDS}s'"]
            # Every query has an index, but a plan made while a table was small would go on reading all of it.
            # A bitmap scan marks no index entry dead, so it would visit every ended session until a vacuum.
            settings += [f"SET {name} = off" for name in _PLANS_TO_AVOID]
            # A server that is set to wait for more, such as a standby, keeps that setting.
            settings.append(
                "SELECT set_config('synchronous_commit', 'on', false) "
                "WHERE current_setting('synchronous_commit') = 'off'"
                if durable
                else "SET synchronous_commit = off"
            )
        engine = create_engine(self.url, connect_args=limits, hide_parameters=True)

        @event.listens_for(engine, "connect")
        def configure(connection: Any, _record: object) -> None:
            for setting in settings:
                connection.execute(setting)
            connection.commit()

        return engine

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[Connection]:
        """Any commit survives the death of this process. A durable one survives a power cut too."""
        try:
            with self._engines[durable].begin() as connection:
                yield connection
        except DBAPIError as error:
            if error.connection_invalidated:
                self.close()  # Or each of the others would fail a request after the server is back.
            cause = str(error.orig).partition("\n")[0]
            raise DatabaseError(f"the database {self.url.set(query={})} failed: {cause}") from error

    def insert(self, table: Table) -> "sqlite.Insert | postgresql.Insert":
        """An INSERT that can take ON CONFLICT."""
        dialect = import_module(f"sqlalchemy.dialects.{self.url.get_backend_name()}")
        return cast("sqlite.Insert | postgresql.Insert", dialect.insert(table))

    def execute_over(
        self,
        connection: Connection,
        sql: str,
        columns: Sequence[Column[Any]],
        rows: Sequence[Sequence[object]],
    ) -> CursorResult[Any]:
        """Run `sql` once, with `rows` in place of `{batch}`. A statement for each row costs far more."""
        if self.is_sqlite:
            names = ",".join(f"column{number} AS {column.name}" for number, column in enumerate(columns, 1))
            marks = ",".join([f"({','.join('?' * len(columns))})"] * len(rows))
            batch = f"(SELECT {names} FROM (VALUES {marks})) AS batch"
            values = tuple(chain.from_iterable(rows))
        else:
            arrays = ",".join(f"%b::{column.type.compile(connection.dialect)}[]" for column in columns)
            batch = f"unnest({arrays}) AS batch({','.join(column.name for column in columns)})"
            values = tuple(map(list, zip(*rows, strict=True)))
        return connection.exec_driver_sql(sql.format(batch=batch), [values])

    def migrate(self) -> None:
        """Bring the tables to this release's version. Nodes that start together take turns."""
        with self.transaction() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            if _revision(connection) != REVISION:
                _upgrade(connection)

    def close(self) -> None:
        """Drop every connection, as a process must before it forks. They open again on demand."""
        for engine in self._engines.values():
            engine.dispose()
