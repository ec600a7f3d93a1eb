"""The files that one command writes. They are validated before the work, and appear together after it."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import IO, Self

import pandas as pd

from askew._core.errors import AskewError
from askew._core.files import (
    Permissions,
    build_write_error,
    create_directory,
    read_permissions,
    write_atomically,
)
from askew._core.sources import DataSource
from askew._core.urls import is_url, resolve_sqlite_url
from askew.cli.messages import print_to_stderr
from askew.cli.streams import PipeClosed
from askew.io.directories import is_image_name
from askew.io.sink import StreamSink
from askew.io.writers import create_writer

TABLE_KEYS = ("table", "issues", "cells", "regions")  # The outputs whose suffix selects a table format.


def _identify_file(path: str, stream: IO[str]) -> object:
    """Return a key that is equal for two names of one file, such as a link or a redirected `stream`."""
    if is_url(path := resolve_sqlite_url(path)):
        return path
    try:
        info = os.fstat(stream.fileno()) if path == "-" else Path(path).expanduser().stat()
    except OSError, ValueError:
        return stream if path == "-" else os.path.normcase(os.path.realpath(os.path.expanduser(path)))
    return (info.st_dev, info.st_ino) if stat.S_ISREG(info.st_mode) else (path, stream)


class Outputs:
    """Each keyword, such as `table` or `report`, gives an output's path or None. "-" is standard output."""

    def __init__(self, inputs: Sequence[str | None], **paths: str | None) -> None:
        self.paths = {key: path for key, path in paths.items() if path is not None}
        self.terminal = sys.stderr if "-" in self.paths.values() else sys.stdout  # For the summary.
        self._inputs = [path for path in inputs if path is not None]
        self._validate_paths(self._inputs)

    @cached_property
    def permissions(self) -> Permissions:
        """The permissions that every input grants, and so the outputs may."""
        return read_permissions(*self._inputs)

    def __enter__(self) -> Self:
        self._temporary_paths: dict[str, Path] = {}
        self._transactions: dict[str, ExitStack] = {}
        self._complete_keys: list[str] = []
        with ExitStack() as stack:
            for key, path in self.paths.items():
                if path != "-":
                    self._transactions[key] = transaction = stack.enter_context(ExitStack())
                    self._temporary_paths[key] = transaction.enter_context(
                        write_atomically(path, self.permissions)
                    )
            self._writers = {key: create_writer(self.paths[key]) for key in TABLE_KEYS if key in self.paths}
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            for key in self._complete_keys if error_type is PipeClosed else []:  # Complete files are kept.
                self._transactions[key].close()
        finally:
            self._stack.__exit__(error_type, error, trace)
        if error_type is None and self._temporary_paths:
            *others, last = (self.paths[key] for key in self._temporary_paths)
            print_to_stderr(f"Wrote {', '.join(others)}{' and ' * bool(others)}{last}.")

    def protect_source[B: Sized](self, source: DataSource[B]) -> DataSource[B]:
        """Return `source`, unless an output is one of its files."""
        self._validate_paths(os.fspath(path) for path in source.paths)
        return source

    @contextmanager
    def open_file(self, key: str) -> Iterator[IO[bytes]]:
        try:
            if key in self._temporary_paths:
                with self._temporary_paths[key].open("wb") as stream:
                    yield stream
                self._complete_keys.append(key)
            else:
                yield sys.stdout.buffer
                sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise PipeClosed from None
        except OSError as error:
            raise build_write_error(self.paths[key], error) from None

    @contextmanager
    def open_sink(self) -> Iterator[StreamSink | None]:
        """Yield the sink for the table, or None if no table was requested."""
        with self.open_file("table") if "table" in self.paths else nullcontext() as stream:
            yield (
                None if stream is None else StreamSink(self._writers["table"], stream, "report" in self.paths)
            )

    def write_table(self, frame: pd.DataFrame, key: str = "table") -> None:
        """Write `frame`, if the output `key` was requested."""
        if key in self.paths:
            with self.open_file(key) as stream:
                self._writers[key](frame, stream)

    def write_report(self, render_page: Callable[[], str]) -> None:
        """Write the result of `render_page`, if a report was requested."""
        if "report" in self.paths:
            with self.open_file("report") as stream:
                stream.write(render_page().encode())

    @contextmanager
    def reserve_image_directories(
        self, directories: Iterable[str | None], *inputs: str | None
    ) -> Iterator[None]:
        """Validate and create the `directories` before the work. Remove a new one that stays empty."""
        given = [directory for directory in directories if directory is not None]
        if len({Path(directory).expanduser().resolve() for directory in given}) < len(given):
            raise AskewError(f"Heat maps and masks in {given[0]} would share names; give two directories.")
        with ExitStack() as stack:
            for directory in given:
                stack.enter_context(self._reserve_directory(directory, inputs))
            yield

    @staticmethod
    @contextmanager
    def _reserve_directory(directory: str, inputs: Sequence[str | None]) -> Iterator[None]:
        path = Path(directory).expanduser()
        for input_path in filter(None, inputs):
            if path.resolve().is_relative_to(Path(input_path).expanduser().resolve()):
                raise AskewError(
                    f"The files in {directory} would be read as images of {input_path}; "
                    "choose a directory outside it."
                )
        is_new = not path.exists()
        create_directory(directory, read_permissions(*inputs))
        if not os.access(path, os.W_OK):
            raise AskewError(f"Cannot write {directory}: it is read-only, so choose another directory.")
        try:
            yield
        finally:
            if is_new and not any(path.iterdir()):
                path.rmdir()

    def _validate_paths(self, inputs: Iterable[str]) -> None:
        uses = {_identify_file(path, sys.stdin): "an input" for path in inputs}
        for path in self.paths.values():
            if (identity := _identify_file(path, sys.stdout)) in uses:
                raise AskewError(f"The output {path} is also {uses[identity]}; choose another name for it.")
            uses[identity] = "another output"
            if is_image_name(path):  # It could be one of an input directory's images.
                raise AskewError(
                    f"The output {path} is named like an image, and is none; choose another extension."
                )
