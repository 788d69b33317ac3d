"""A database in each format, as its release wrote it, with a job in each stage of its life."""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest
from autofix_service import archives, database
from autofix_service.task import Task
from dbos import DBOS
from service.helpers import Service
from service.packing import contents

DUMPS = ["format_1/sqlite", "format_1/postgres", "format_2/sqlite", "format_2/postgres"]


@pytest.fixture(params=DUMPS)
def old(request, settings):
    """The settings that name the database, and a function that queries it."""
    settings.data_dir.mkdir()
    if request.param.endswith("postgres"):
        url = request.getfixturevalue("postgres").new_database()
        settings, connection = (
            replace(settings, database_url=url),
            psycopg.connect(url, autocommit=True),
        )
        load = connection.execute
    else:
        connection = sqlite3.connect(settings.data_dir / "autofix.sqlite")
        load = connection.executescript
        load("PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF")
    with closing(connection):
        DBOS.migrate(database.url_of(settings))
        load((Path(__file__).parent / f"{request.param}.sql").read_text())
        yield settings, lambda query: connection.execute(query).fetchall()


def test_a_finished_a_waiting_and_an_interrupted_job_lose_nothing(old, tmp_path):
    settings, query = old
    ids = dict(query("SELECT idempotency_key, id FROM autofix_jobs"))
    (before,) = query("SELECT * FROM autofix_jobs WHERE state = 'done'")
    ((stored,),) = query("SELECT report FROM autofix_jobs WHERE state = 'done'")
    events = query(f"SELECT message FROM autofix_events WHERE job = '{ids['finished']}'")
    # A retry with its Idempotency-Key finds a job only if the same request is stored alike.
    inputs = "SELECT fingerprint, request, archive, patch FROM autofix_inputs, autofix_jobs"
    for fingerprint, request, archive, patch in query(f"{inputs} WHERE job = id"):
        assert Task.from_columns(request, archive, patch).fingerprint() == fingerprint
        repacked = archives.from_files(settings, contents(archive))
        assert gzip.decompress(repacked) == gzip.decompress(archive)

    env = {
        "AUTOFIX_DATABASE_URL": settings.database_url,
        "AUTOFIX_KEEP_SECONDS": "9999999999",
        "AUTOFIX_WORKER_TIMEOUT_SECONDS": "3",
    }
    with Service(tmp_path, env=env) as service:
        finished, report = f"/v1/jobs/{ids['finished']}", json.loads(stored)
        assert service.http.get(finished).json()["report"] == report
        assert service.http.get(f"{finished}/patch").text == report["diff"] != ""
        stream = service.http.get(f"{finished}/events").text
        assert len(events) >= 3 and all(json.dumps(message) in stream for (message,) in events)

        waiting, interrupted = (service.result(ids[key]) for key in ("waiting", "interrupted"))
        assert (waiting["status"], waiting["mode"], waiting["attempts"]) == ("accepted", "judge", 1)
        assert (interrupted["status"], interrupted["attempts"]) == ("healthy", 2)
    (after,) = query(f"SELECT * FROM autofix_jobs WHERE id = '{ids['finished']}'")
    assert after[: len(before)] == before
    assert query("SELECT version FROM autofix_format") == [(database.FORMAT,)]
