"""Safe output: files appear whole and on the disk, or not at all.

Everything is written in a hidden folder beside the target, under names that look like no format,
and renamed into place at the end. A failure removes that folder. A kill cannot, so the next run
for the same target does, once a lock shows that its owner is gone.
"""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType

from narrowcast.errors import Error
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.system import sync
from narrowcast.files.messages import listed

_OUT_OF_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_LONGEST_NAME = 200


class Output:
    """One file with its companions, or one folder. It appears when the `with` block succeeds."""

    def __init__(
        self,
        destination: Path,
        *,
        overwrite: bool = False,
        inputs: Iterable[Path] = (),
        is_folder: bool = False,
    ) -> None:
        self._given = destination
        self.destination = destination.resolve()
        self._overwrite, self._is_folder = overwrite, is_folder
        self._inputs = tuple(inputs)
        stem = os.fsdecode(os.fsencode(self.destination.name)[:_LONGEST_NAME])
        self._workshop = self.destination.parent / f".{stem}.partial"
        self._drafts: dict[str, Draft | None] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Output:
        self._check_target()
        with contextlib.ExitStack() as cleanup:
            self._clear_abandoned_workshop()
            try:
                self._workshop.mkdir()
            except OSError as error:
                error.filename = str(self._given)
                raise
            cleanup.callback(shutil.rmtree, self._workshop, ignore_errors=True)
            _try_lock(cleanup.enter_context(io.FileIO(self._workshop / "lock", "x")))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._cleanup:
            if error is None:
                self._publish()
            elif isinstance(error, OSError) and error.errno in _OUT_OF_ROOM:
                error.filename = str(self._given)

    def draft(self, name: str | None = None) -> Draft:
        """A file that will become the target, or `name` beside it, or `name` in the folder."""
        draft = Draft(self.temporary().path, name or self._given.name)
        self._drafts[name or self.destination.name] = draft
        return draft

    def temporary(self) -> Draft:
        """A file that is never published."""
        path = self._workshop / f"{os.urandom(8).hex()}.part"
        path.touch(exist_ok=False)
        return Draft(path)

    def retire(self, name: str) -> None:
        """Remove the file `name` beside the target, if there is one, when the target appears."""
        self._drafts[name] = None

    def check_replaceable(self) -> None:
        """Refuse now, and not only at the end, if publishing the drafts would lose something."""
        self._check_target()
        if self._is_folder and self.destination.exists():
            self._check_nothing_else_in_folder()
        for name in () if self._is_folder else self._drafts.keys() - {self.destination.name}:
            self._check_file(self.destination.with_name(name))

    def _check_target(self) -> None:
        if not self.destination.parent.is_dir():
            raise Error(f"{self._given}: the folder {self._given.parent} does not exist.")
        if not self._is_folder:
            self._check_file(self._given)
        elif any(path.resolve().is_relative_to(self.destination) for path in self._inputs):
            raise Error(f"{self._given} holds the input. Write to another folder.")
        elif self.destination.exists() and not self.destination.is_dir():
            raise Error(f"{self._given} is a file, but this output is a folder.")
        elif self.destination.exists() and not self._overwrite and any(self.destination.iterdir()):
            raise Error(f"{self._given} exists. Replace it with --overwrite.")

    def _check_file(self, path: Path) -> None:
        if not path.exists():
            return
        if any(path.samefile(source) for source in self._inputs):
            raise Error(f"{path} is also the input. Write to another file.")
        if not path.is_file():
            raise Error(f"{path} is not a plain file. Name a file to write.")
        if not self._overwrite:
            raise Error(f"{path} exists. Replace it with --overwrite.")

    def _check_nothing_else_in_folder(self) -> None:
        """Replacing a folder must not take with it anything but an earlier output."""
        names = (
            path.relative_to(self.destination).as_posix()
            for path in self.destination.rglob("*")
            if not path.is_dir()
        )
        is_model = (self.destination / "config.json").exists()
        weights = (".safetensors", ".safetensors.index.json") if is_model else ()
        lost = sorted(
            name
            for name in names
            if name not in self._drafts and ("/" in name or not name.endswith(weights))
        )
        if lost:
            raise Error(
                f"{self._given} holds {listed(lost)}, which replacing it would delete. "
                "Move them, or write to another folder."
            )

    def _clear_abandoned_workshop(self) -> None:
        if not self._workshop.exists():
            return
        with (
            contextlib.suppress(FileNotFoundError),
            io.FileIO(self._workshop / "lock", "r+") as lock,
        ):
            if not _try_lock(lock):
                raise Error(f"{self._given} is being written by another process.")
        shutil.rmtree(self._workshop)

    def _publish(self) -> None:
        for draft in filter(None, self._drafts.values()):
            sync(draft.path)
        self.check_replaceable()
        if self._is_folder:
            self._publish_folder()
        else:
            self._publish_files()
        sync(self.destination.parent)

    def _publish_files(self) -> None:
        """Companions go first, so the target never appears without them."""
        main = self._drafts.pop(self.destination.name)
        assert main is not None
        if self.destination.exists():
            shutil.copymode(self.destination, main.path)
        with contextlib.ExitStack() as undo:
            for name, draft in self._drafts.items():
                self._swap(draft.path if draft else None, self.destination.with_name(name), undo)
            main.path.replace(self.destination)
            undo.pop_all()

    def _publish_folder(self) -> None:
        folder = self._workshop / "folder"
        folder.mkdir()
        for name, draft in self._drafts.items():
            assert draft is not None
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            draft.path.rename(folder / name)
        for parent in {(folder / name).parent for name in self._drafts}:
            sync(parent)
        with contextlib.ExitStack() as undo:
            self._swap(folder, self.destination, undo)
            undo.pop_all()

    def _swap(self, new: Path | None, path: Path, undo: contextlib.ExitStack) -> None:
        """Put `new` in the place of `path`. The old one waits in plain sight, in case of a kill."""
        if path.exists():
            old = path.with_name(f"{path.name[:_LONGEST_NAME]}.old-{os.urandom(4).hex()}")
            path.rename(old)
            undo.callback(old.rename, path)
            self._cleanup.callback(_discard, old, self._workshop)
        if new is not None:
            new.rename(path)
            undo.callback(path.rename, new)


def _discard(path: Path, workshop: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.rename(workshop / path.name)


def _try_lock(file: io.FileIO) -> bool:
    """Lock `file` until it is closed. False if another holds it; True where locks do not exist."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
