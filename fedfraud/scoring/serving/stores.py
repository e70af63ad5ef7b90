"""Where cards' recent payments are kept: a map from a number to bytes, in SQLite or in Redis."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from fedfraud_common.errors import FedfraudError

Change = Callable[[list[bytes]], list[bytes]]

_PATIENCE_SECONDS = 1
_FLUSH_SECONDS = 0.02
_REDIS_HASH = "fedfraud:history"
_SET_IF_UNCHANGED = """
for place = 1, #ARGV, 3 do
    if (redis.call('HGET', KEYS[1], ARGV[place]) or '') ~= ARGV[place + 1] then return 0 end
end
for place = 1, #ARGV, 3 do
    if ARGV[place + 2] == '' then
        redis.call('HDEL', KEYS[1], ARGV[place])
    elseif ARGV[place + 2] ~= ARGV[place + 1] then
        redis.call('HSET', KEYS[1], ARGV[place], ARGV[place + 2])
    end
end
return 1
"""


class StoreError(FedfraudError):
    """The store cannot be reached, or has lost what it held."""


class Store(Protocol):
    name: str
    """For messages. It holds no password."""

    def update(self, keys: Sequence[int], change: Change) -> None:
        """Replace the keys' values at one stroke. Empty means absent. `change` may be called again."""

    def scan(self, cursor: int, count: int) -> tuple[int, list[int]]:
        """The next cursor and about `count` keys. A pass starts and ends at the cursor 0."""


def is_redis(place: str) -> bool:
    return "://" in place


def open_store(place: str) -> Store:
    return RedisStore(place) if is_redis(place) else SqliteStore(Path(place))


class SqliteStore:
    """A change is with the operating system before `update` returns, so it outlives a killed process."""

    def __init__(self, folder: Path) -> None:
        self.name = str(folder)
        self._lock = threading.Lock()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._path = folder / "history.sqlite"
        # Never closed: closing any descriptor of the file would drop SQLite's locks on it.
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        self._unflushed = threading.Event()
        self._database = sqlite3.connect(
            self._path, _PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
        )
        with self._turn() as database:
            database.executescript(
                """
                PRAGMA page_size = 8192;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA wal_autocheckpoint = 32000;
                PRAGMA cache_size = -65536;
                CREATE TABLE IF NOT EXISTS cards (key INTEGER PRIMARY KEY, value BLOB NOT NULL);
                """
            )
        threading.Thread(target=self._flush_forever, daemon=True).start()

    def _flush_forever(self) -> None:
        """Keep the disk close behind, so that the checkpoint which falls to a payment has little to write."""
        while self._unflushed.wait():
            time.sleep(_FLUSH_SECONDS)
            self._unflushed.clear()
            # A fault that lasts is reported by the payment's own checkpoint or commit.
            with suppress(sqlite3.Error, OSError), closing(sqlite3.connect(self._path)) as database:
                database.execute("PRAGMA wal_checkpoint(PASSIVE)")
                os.fsync(self._descriptor)

    @contextmanager
    def _turn(self) -> Iterator[sqlite3.Connection]:
        """Commits at the end of the block, or rolls back."""
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise StoreError(f"the history in {self.name} cannot be used: {error}") from error

    def update(self, keys: Sequence[int], change: Change) -> None:
        with self._turn() as database:
            database.execute("BEGIN IMMEDIATE")
            query = f"SELECT key, value FROM cards WHERE key IN ({','.join('?' * len(keys))})"
            found = dict(database.execute(query, keys))
            values = [found.get(key, b"") for key in keys]
            for key, old, new in zip(keys, values, change(values), strict=True):
                if old and not new:
                    database.execute("DELETE FROM cards WHERE key = ?", (key,))
                elif new != old:
                    database.execute("REPLACE INTO cards VALUES (?, ?)", (key, new))
        self._unflushed.set()

    def scan(self, cursor: int, count: int) -> tuple[int, list[int]]:
        with self._turn() as database:
            query = "SELECT key FROM cards WHERE key > ? ORDER BY key LIMIT ?"
            keys = [key for (key,) in database.execute(query, (cursor, count))]
        return keys[-1] if len(keys) == count else 0, keys


class RedisStore:
    """All cards are fields of one hash, so the server cannot evict some and leave the rest looking whole."""

    def __init__(self, url: str) -> None:
        import redis

        try:
            self._redis: Any = redis.Redis.from_url(
                url, socket_timeout=_PATIENCE_SECONDS, socket_connect_timeout=_PATIENCE_SECONDS
            )
        except ValueError:
            raise FedfraudError("--state is a folder, redis://HOST:PORT or rediss://HOST:PORT") from None
        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._failure = redis.RedisError
        self._set_if_unchanged = self._redis.register_script(_SET_IF_UNCHANGED)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            yield
        except self._failure as error:
            raise StoreError(f"the history in {self.name} cannot be used: {error}") from error

    def update(self, keys: Sequence[int], change: Change) -> None:
        with self._turn():
            while True:  # It goes round again only if another process got its change in.
                values = [value or b"" for value in self._redis.hmget(_REDIS_HASH, keys)]
                if (changed := change(values)) == values:
                    return
                triples = [part for triple in zip(keys, values, changed, strict=True) for part in triple]
                if self._set_if_unchanged([_REDIS_HASH], triples):
                    return

    def scan(self, cursor: int, count: int) -> tuple[int, list[int]]:
        with self._turn():
            cursor, found = self._redis.hscan(_REDIS_HASH, cursor, count=count)
        return cursor, list(map(int, found))
