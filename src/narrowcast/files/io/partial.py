"""The hidden folder in which an output is made, and the renames that put it in place.

One process at a time holds the folder, by a lock that ends with the process. Whoever takes it next
undoes any renames that a kill left half done, and deletes the rest.

A file and its companions are told apart by suffix, the file's own being empty. While they are
swapped, the folder has `new` until the file has arrived, `old<suffix>` for each that has left,
and an empty `placed<suffix>` for each companion that may have arrived.
"""

import contextlib
import io
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from narrowcast.errors import Error
from narrowcast.files.io.system import try_lock

_LONGEST_STEM = 200
_TRIES = 1000
# What a rival causes by removing the folder or the lock. Windows denies access meanwhile.
_RACES = (FileNotFoundError,) if os.name == "posix" else (FileNotFoundError, PermissionError)


class PartialFolder:
    def __init__(self, destination: Path) -> None:
        self._destination = destination
        name = os.fsencode(destination.name)
        stem = name[:_LONGEST_STEM].decode(errors="ignore")
        stem += "" if stem == destination.name else f"-{zlib.crc32(name):08x}"
        self.path = destination.parent / f".{stem}.partial"
        self._lock = self.path / "lock"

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
                self.path.rmdir()

    def swap_in(self, new: Path, companions: Mapping[str, Path], leaving: Sequence[str]) -> None:
        """Put `new` and its `companions` in the place of the suffixes `leaving`.

        The destination leaves first and arrives last. So it is never seen with companions that
        are not its own, and its arrival is what commits the change.
        """
        new = new.rename(self.path / "new")
        for suffix in sorted(leaving):
            self._place(suffix).rename(self.path / f"old{suffix}")
        for suffix, companion in companions.items():
            (self.path / f"placed{suffix}").touch()
            companion.rename(self._place(suffix))
        new.rename(self._destination)

    def _undo_swap(self, names: Sequence[str]) -> None:
        for name in names:
            if name.startswith("placed"):
                self._place(name.removeprefix("placed")).unlink(missing_ok=True)
                (self.path / name).unlink()
        for name in sorted(names, reverse=True):
            if name.startswith("old"):
                (self.path / name).replace(self._place(name.removeprefix("old")))

    def _place(self, suffix: str) -> Path:
        return self._destination.with_name(self._destination.name + suffix)

    def _clear(self) -> None:
        names = [name for name in os.listdir(self.path) if name != "lock"]  # noqa: PTH208
        if "new" in names and not os.path.lexists(self._destination):
            self._undo_swap(names)
        for path in map(self.path.joinpath, names):
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _locked(self) -> io.FileIO:
        for _ in range(_TRIES):
            with contextlib.suppress(*_RACES):
                return self._lock_once()
        return self._lock_once()

    def _lock_once(self) -> io.FileIO:
        try:
            self.path.mkdir()
        except FileExistsError:
            if self.path.is_symlink():
                raise Error(f"{self.path} is a link, but outputs are made there.") from None
        with contextlib.ExitStack() as unless_kept:
            file = unless_kept.enter_context(io.FileIO(self._lock, "a"))
            # If the name leads to another file by now, a rival has ended and a third has begun.
            if not (
                try_lock(file) and os.path.samestat(os.fstat(file.fileno()), self._lock.stat())
            ):
                raise Error(f"{self._destination} is being written by another process.")
            unless_kept.pop_all()
        return file
