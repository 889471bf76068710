"""Record the results of batches, so that a rerun skips them and never reads them as inputs.

The journal is stored in the user's cache: in the output directory it would link an anonymized photo to its original.
"""

import contextlib
import hashlib
import json
import os
import secrets
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

_READ_BLOCK_BYTES = 1 << 20
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS results (path_key TEXT PRIMARY KEY, sha256 TEXT, source_key TEXT, job_digest TEXT, "
    "filenames TEXT, details TEXT, unfinished_batch_key TEXT);"
    "CREATE TABLE IF NOT EXISTS seeds (batch_key TEXT PRIMARY KEY, seed TEXT)"
)


class JournalEntry(NamedTuple):
    """The record of one result file."""

    sha256: str
    source_key: str  # `compute_path_key` of the photo
    job_digest: str  # of the photo's content, the settings and the weights
    filenames: str  # JSON: the names of all the files that the job wrote
    details: str  # JSON: the command's fields of the report row
    unfinished_batch_key: str | None  # None once the batch has ended without a failure


def compute_text_digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()


def compute_path_key(path: str | Path) -> str:
    return compute_text_digest(os.path.realpath(path))


def compute_file_digest(path: str | Path) -> str | None:
    """Return the SHA-256 digest of the file at `path`, or None unless it is a readable regular file."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return None
    hasher = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(_READ_BLOCK_BYTES):
                hasher.update(block)
    except OSError:
        return None
    return hasher.hexdigest()


class Journal:
    """One entry per result file. Without a writable cache a batch still runs, but cannot resume."""

    def __init__(self) -> None:
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        self.path = cache_directory / "mostgan" / "journal.sqlite"

    def find_entry(self, result_path: str | Path) -> JournalEntry | None:
        """Return the entry of `result_path`, unless the file has changed since it was recorded."""
        rows = self._execute_statement("SELECT * FROM results WHERE path_key = ?", [compute_path_key(result_path)])
        entry = JournalEntry(*rows[0][1:]) if rows else None
        return entry if entry and entry.sha256 == compute_file_digest(result_path) else None

    def add_entries(
        self, result_paths: Sequence[Path], source_key: str, job_digest: str, details: object, batch_key: str
    ) -> None:
        filenames = json.dumps([path.name for path in result_paths])
        for path in result_paths:
            sha256 = compute_file_digest(path) or ""
            entry = JournalEntry(sha256, source_key, job_digest, filenames, json.dumps(details), batch_key)
            self._execute_statement("REPLACE INTO results VALUES (?,?,?,?,?,?,?)", [compute_path_key(path), *entry])

    def finish_batch(self, batch_key: str) -> None:
        statement = "UPDATE results SET unfinished_batch_key = NULL WHERE unfinished_batch_key = ?"
        self._execute_statement(statement, [batch_key])

    def get_batch_seed(self, batch_key: str) -> int:
        """Return a random seed that stays the same for `batch_key`, so that a resumed batch keeps its identities."""
        seed = secrets.randbits(64)
        self._execute_statement("INSERT OR IGNORE INTO seeds VALUES (?,?)", [batch_key, str(seed)])
        rows = self._execute_statement("SELECT seed FROM seeds WHERE batch_key = ?", [batch_key])
        return int(rows[0][0]) if rows else seed

    def _execute_statement(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        with contextlib.suppress(OSError, sqlite3.Error):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
                connection.executescript(_SCHEMA)
                return connection.execute(statement, parameters).fetchall()
        return []
