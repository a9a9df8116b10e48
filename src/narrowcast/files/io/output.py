"""Safe output: files appear whole and on the disk, or not at all, and replace nothing unasked."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import InputFile
from narrowcast.files.io.partial import PartialFolder
from narrowcast.files.io.paths import as_remote, check_local
from narrowcast.files.io.signals import SignalGate
from narrowcast.files.io.system import sync
from narrowcast.files.messages import listed

_OUT_OF_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_LONGEST_NAME = 255


class Output:
    """One file with its companions, or one folder. It appears when the `with` block succeeds.

    `inputs` are the files and folders that the run reads. None of them is ever replaced, and
    nothing appears if one of the files has changed meanwhile.
    """

    def __init__(
        self,
        destination: Path,
        *,
        overwrite: bool = False,
        inputs: Iterable[Path] = (),
        is_folder: bool = False,
    ) -> None:
        check_local(destination)
        self._given, self.destination = destination, _real(destination)
        self._folder = self.destination.parent
        self._overwrite, self._is_folder = overwrite, is_folder
        self._inputs = tuple(path for path in inputs if not as_remote(path))
        self._drafts: dict[str, Draft] = {}
        self._retired: list[str] = []
        self._check_place()

    def __enter__(self) -> Output:
        self._input_files = [InputFile(path) for path in self._inputs if path.is_file()]
        self._partial, self._signals = PartialFolder(self.destination), SignalGate()
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._signals.installed())
            try:
                cleanup.enter_context(self._partial.held())
            except OSError as error:
                error.filename = str(self._given)
                raise
            self._check_free(self._given)
            cleanup.callback(self._signals.shut)
            self._signals.open()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._cleanup:
            if error is None:
                self._publish()
            elif isinstance(error, OSError) and error.errno in _OUT_OF_ROOM:
                error.filename = str(self._given)

    def draft(self, name: str | None = None) -> Draft:
        """A file that will become the destination, or `name` in that folder.

        Beside a file, `name` is a companion, and must start with the destination's name.
        """
        if name and not self._is_folder and not _is_short_enough(self.destination.with_name(name)):
            raise Error(f"{self._given} needs {name} beside it, a name too long. Shorten it.")
        draft = Draft(self.temporary().path, name or self._given.name)
        self._drafts[name or self.destination.name] = draft
        return draft

    def temporary(self) -> Draft:
        """A file that is never published."""
        path = self._partial.path / f"{os.urandom(8).hex()}.part"
        path.touch(exist_ok=False)
        return Draft(path)

    def retire(self, name: str) -> None:
        """Remove the companion `name`, if there is one, when the destination appears."""
        self._retired.append(name)

    def check_replaceable(self) -> None:
        """Refuse now, and not only at the end, if publishing the drafts would lose something."""
        self._check_free(self._given)
        for name in filter(self._is_there, self._companions):
            self._check_free(self.destination.with_name(name))
        if self._is_folder and (lost := self._others_in_folder()):
            raise Error(
                f"{self._given} holds {listed(lost)}, which replacing it would delete. "
                "Move them, or write to another folder."
            )

    @property
    def _companions(self) -> list[str]:
        names = () if self._is_folder else (*self._drafts, *self._retired)
        return [name for name in names if name != self.destination.name]

    def _is_there(self, name: str) -> bool:
        return os.path.lexists(f"{self._folder}{os.sep}{name}")

    def _check_place(self) -> None:
        given, real = self._given, self.destination
        if str(given) == "-":
            raise Error("narrowcast does not write to standard output. Name a file.")
        if not self._folder.is_dir():
            folder = real.parent if given.is_symlink() else given.parent
            raise Error(f"{given}: the folder {folder} does not exist.")
        if real.is_symlink():
            raise Error(f"{given} is a link that leads back to itself.")
        for path in self._inputs if self._is_folder else ():
            if path.is_dir() and _lies_within(real, path):
                raise Error(f"{given} is the input or lies within it. Write to a folder beside it.")
            if real.exists() and _lies_within(_real(path), real):
                raise Error(f"{given} holds the input. Write to another folder.")

    def _check_free(self, path: Path) -> None:
        if not (is_file := path.is_file()) and not path.exists():
            return
        if any(path.samefile(source) for source in self._inputs):
            raise Error(f"{path} is also the input. Write to another file.")
        if self._is_folder and not path.is_dir():
            raise Error(f"{path} is a file, but this output is a folder.")
        if not self._is_folder and not is_file:
            raise Error(f"{path} is not a plain file. Name a file to write.")
        if not self._overwrite and (not self._is_folder or any(path.iterdir())):
            raise Error(f"{path} exists. Replace it with {option('overwrite', True)}.")

    def _others_in_folder(self) -> list[str]:
        """All that the destination holds and this run does not write, links to folders included."""
        paths = (p for p in self.destination.rglob("*") if p.is_symlink() or not p.is_dir())
        names = {path.relative_to(self.destination).as_posix() for path in paths}
        return sorted(names - self._drafts.keys())

    def _publish(self) -> None:
        for draft in self._drafts.values():
            sync(draft.path)
        for file in self._input_files:
            file.check_unchanged()
        self.check_replaceable()
        self._signals.shut()
        try:
            self._put_in_place()
        except PermissionError as error:
            if os.name == "posix":
                raise
            raise Error(
                f"{self._given} cannot be replaced while it is read-only, open or mapped, as by an "
                "array from nc.load. Close it or delete the array, or write to another name."
            ) from error
        sync(self._folder, is_folder=True)

    def _put_in_place(self) -> None:
        if self._is_folder:
            leaving = [""] if self.destination.exists() else []
            self._partial.swap_in(self._assembled_folder(), {}, leaving)
            return
        name = self.destination.name
        leaving = [
            each.removeprefix(name) for each in (name, *self._companions) if self._is_there(each)
        ]
        paths = {each.removeprefix(name): draft.path for each, draft in self._drafts.items()}
        main = paths.pop("")
        if "" in leaving and os.name == "posix":
            shutil.copymode(self.destination, main)
        if paths or any(leaving):
            self._partial.swap_in(main, paths, leaving)
        else:
            main.replace(self.destination)

    def _assembled_folder(self) -> Path:
        (folder := self._partial.path / "folder").mkdir()
        for name, draft in self._drafts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            draft.path.rename(folder / name)
        for parent in {(folder / name).parent for name in self._drafts}:
            sync(parent, is_folder=True)
        return folder


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` calls a loop of links a RuntimeError.


def _lies_within(path: Path, folder: Path) -> bool:
    """By identity, since a bind mount or another letter case gives a folder a second name."""
    return any(each.exists() and each.samefile(folder) for each in (path, *path.parents))


def _is_short_enough(path: Path) -> bool:
    """The file system is asked, since some count bytes and others characters."""
    try:
        path.lstat()
    except OSError as error:
        return error.errno != errno.ENAMETOOLONG and len(path.name) <= _LONGEST_NAME
    return True
