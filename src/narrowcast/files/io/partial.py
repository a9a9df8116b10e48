"""The hidden folder in which an output is made, and the renames that put it in place.

One process at a time holds the folder, by a lock that ends with the process. Whoever takes it next
undoes any renames that a kill left half done, and deletes the rest.
"""

import contextlib
import io
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from narrowcast.errors import Error
from narrowcast.files.io.system import sync, try_lock

_LONGEST_STEM = 200


class PartialFolder:
    def __init__(self, destination: Path) -> None:
        self._destination = destination
        name = os.fsencode(destination.name)
        stem = name[:_LONGEST_STEM].decode(errors="ignore")
        stem += "" if stem == destination.name else f"-{zlib.crc32(name):08x}"
        self.folder = destination.with_name(f".{stem}.partial")
        self.new, self._old = self.folder / "new", self.folder / "old"
        self._lock, self._journal = self.folder / "lock", self.folder / "journal"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        lock = self._locked()
        try:
            with lock:
                self._clear()
                try:
                    yield
                finally:
                    self._clear()
                    if os.name == "posix":  # It must go while it is held, or two could lock it.
                        self._lock.unlink(missing_ok=True)
        finally:
            with contextlib.suppress(OSError):  # Both fail, as they should, if a rival is there.
                if os.name != "posix":
                    self._lock.unlink()
                self.folder.rmdir()

    def swap_in(self, arriving: Sequence[str], leaving: Sequence[str]) -> None:
        """Move the names `leaving` out of the way, and then those `arriving` out of `new`.

        The destination must leave first and arrive last. It is then never seen with companions
        that are not its own, and its arrival is what commits the change.
        """
        self._old.mkdir()
        self._journal.write_bytes(os.fsencode("/".join([*arriving, "", *leaving])))
        sync(self._journal)
        for source, place in self._renames(arriving, leaving):
            source.rename(place)

    def _renames(self, arriving: Sequence[str], leaving: Sequence[str]) -> list[tuple[Path, Path]]:
        beside = self._destination.with_name
        out = [(beside(name), self._old / name) for name in leaving]
        return out + [(self.new / name, beside(name)) for name in arriving]

    def _locked(self) -> io.FileIO:
        if self.folder.is_symlink():
            raise Error(f"{self.folder} is a link, but the output is made there. Remove it.")
        while True:  # A rival that is just leaving may remove the folder or the lock at any step.
            with contextlib.suppress(FileExistsError):
                self.folder.mkdir()
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as unless_kept:
                file = unless_kept.enter_context(io.FileIO(self._lock, "a"))
                if not try_lock(file):
                    raise Error(f"{self._destination} is being written by another process.")
                if os.path.samestat(os.fstat(file.fileno()), self._lock.stat()):
                    unless_kept.pop_all()
                    return file

    def _clear(self) -> None:
        if self._journal.exists():
            if (self.new / self._destination.name).exists():
                self._undo_swap()
            self._journal.unlink()
        for path in set(self.folder.iterdir()) - {self._lock}:
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _undo_swap(self) -> None:
        lists = os.fsdecode(self._journal.read_bytes()).partition("//")[::2]
        ours = self._destination.name
        names = ([name for name in each.split("/") if name.startswith(ours)] for each in lists)
        for source, place in reversed(self._renames(*names)):
            if os.path.lexists(place) and not os.path.lexists(source):
                place.rename(source)
