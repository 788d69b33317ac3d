"""The tables that the service keeps beside those of DBOS, on SQLite or PostgreSQL."""

import sqlite3
import time
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa
import structlog
from dbos import DBOS
from sqlalchemy.dialects import postgresql, sqlite

from autofix_service.erasure import erase_deleted
from autofix_service.errors import SetupError
from autofix_service.settings import Settings

#: The version of these tables and of the requests in them. A change needs a migration.
FORMAT = 2
#: What a query raises while the database is away or overloaded.
OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
_POSTGRES_DISK_FULL = "53100"

T = TypeVar("T")
log = structlog.get_logger()
metadata = sa.MetaData()


def _job_key() -> sa.Column[str]:
    return sa.Column("job", sa.ForeignKey("autofix_jobs.id", ondelete="CASCADE"), primary_key=True)


formats = sa.Table("autofix_format", metadata, sa.Column("version", sa.Integer, primary_key=True))
jobs = sa.Table(
    "autofix_jobs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("idempotency_key", sa.Text),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("queue", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("worker", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("started", sa.Double),
    sa.Column("finished", sa.Double),
    sa.Column("status", sa.Text),
    sa.Column("error", sa.Text),
    sa.Column("report", sa.Text),
    sa.Column("name", sa.Text, nullable=False, server_default=""),
    sa.Column("mode", sa.Text, nullable=False, server_default="fix"),
    sa.Column("question", sa.Text, nullable=False, server_default=""),
    sa.UniqueConstraint("owner", "idempotency_key"),
    sa.Index("autofix_jobs_by_owner", "owner", "id"),
    sa.Index("autofix_jobs_by_state", "state", "owner"),
)
inputs = sa.Table(
    "autofix_inputs",
    metadata,
    _job_key(),
    sa.Column("request", sa.Text, nullable=False),
    sa.Column("patch", sa.LargeBinary),
    sa.Column("archive", sa.LargeBinary),
)
#: Only the patches that their report shows masked. Choice 0 is the report's own.
exact_patches = sa.Table(
    "autofix_exact_patches",
    metadata,
    _job_key(),
    sa.Column("choice", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("patch", sa.LargeBinary, nullable=False),
)
events = sa.Table(
    "autofix_events",
    metadata,
    _job_key(),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("message", sa.Text, nullable=False),
)
workers = sa.Table(
    "autofix_workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("queue", sa.Text, nullable=False),
    sa.Column("seen", sa.Double, nullable=False),
)
state = sa.Table(
    "autofix_state",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    sa.Column("written", sa.Double, nullable=False),
)


def url_of(settings: Settings) -> str:
    if not settings.database_url:
        return f"sqlite:///{settings.data_dir / 'autofix.sqlite'}"
    scheme, _, rest = settings.database_url.partition("://")
    if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise SetupError("AUTOFIX_DATABASE_URL must look like postgresql://user:password@host/name")
    return f"postgresql+psycopg://{rest}"


def connect(settings: Settings) -> sa.Engine:
    """Open the database. Its tables are created if it is new, and migrated if it is older."""
    url = url_of(settings)
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if settings.database_url:
            engine = sa.create_engine(
                url,
                pool_size=10,
                pool_pre_ping=True,
                hide_parameters=True,
                connect_args={"connect_timeout": 5},
            )
        else:
            (settings.data_dir / "autofix.sqlite").touch(mode=0o600)
            engine = sa.create_engine(url, hide_parameters=True, connect_args={"timeout": 30})
            sa.event.listen(engine, "connect", _tune_sqlite)
        _create_tables(engine)
    except OSError as error:
        raise SetupError(f"AUTOFIX_DATA_DIR cannot be used: {error}") from None
    except (ValueError, sa.exc.ArgumentError):
        raise SetupError("AUTOFIX_DATABASE_URL is not a valid URL") from None
    except sa.exc.DBAPIError as error:
        raise SetupError(f"The database cannot be opened: {error.orig}") from None
    DBOS.migrate(url)
    # A process may have died between deleting and erasing.
    erase_deleted(engine)
    return engine


def _tune_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = "IMMEDIATE"
    # SQLite's timeout does not cover this, and two first starts can try it at the same moment.
    for tries_left in reversed(range(20)):
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                raise
            time.sleep(0.1)
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA secure_delete=ON")


def _create_tables(engine: sa.Engine) -> None:
    with engine.begin() as connection:
        lock(connection, "tables")
        formats.create(connection, checkfirst=True)
        found = connection.scalar(sa.select(formats.c.version))
        if found is None:
            metadata.create_all(connection)
            connection.execute(formats.insert().values(version=FORMAT))
        elif found == 1:
            _migrate_from_1(connection)
        elif found != FORMAT:
            raise SetupError(
                f"The database is in format {found}, and this release reads 1 to {FORMAT}. "
                "Nothing was changed. Run the release that wrote it, or use a new database."
            )
        # Format 2 may lack this table. A release that does not know it is not disturbed by it.
        exact_patches.create(connection, checkfirst=True)


def _migrate_from_1(connection: sa.Connection) -> None:
    for column in (jobs.c.name, jobs.c.mode, jobs.c.question):
        definition = sa.schema.CreateColumn(column).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {jobs.name} ADD COLUMN {definition}")
    with_patch = sa.select(inputs.c.job).where(inputs.c.patch.is_not(None))
    judging = jobs.c.status.in_(("accepted", "rejected")) | jobs.c.id.in_(with_patch)
    connection.execute(jobs.update().where(judging).values(mode="judge"))
    connection.execute(formats.update().values(version=2))


def is_full(error: BaseException) -> bool:
    """Whether a query failed because the database's disk is full."""
    cause = getattr(error, "orig", None)
    if isinstance(cause, sqlite3.Error):
        return cause.sqlite_errorcode == sqlite3.SQLITE_FULL
    return getattr(cause, "sqlstate", None) == _POSTGRES_DISK_FULL


def lock(connection: sa.Connection, name: str) -> None:
    """Keep out every other transaction that locks `name`, until this one ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(name))))
    elif not connection.connection.dbapi_connection.in_transaction:  # type: ignore[union-attr]
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def now(engine: sa.Engine) -> sa.ColumnElement[float]:
    """Seconds since 1970 by the database's clock, the only one that all machines share."""
    if engine.dialect.name == "postgresql":
        return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)
    return sa.literal(time.time())


def upsert(connection: sa.Connection, table: sa.Table, **values: Any) -> None:
    insert = postgresql.insert if connection.dialect.name == "postgresql" else sqlite.insert
    statement = insert(table).values(values)
    connection.execute(
        statement.on_conflict_do_update(index_elements=table.primary_key, set_=values)
    )


def patiently(query: Callable[[], T]) -> T:
    """Repeat `query` until the database is back, so that an outage fails no job."""
    while True:
        try:
            return query()
        except OUTAGES as error:
            log.warning("waiting for the database", error=str(error).partition("\n")[0])
            time.sleep(1)
