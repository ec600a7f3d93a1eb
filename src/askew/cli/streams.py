"""Standard output and standard error, with errors that name the stream."""

import io
import os
import sys
from collections.abc import Buffer
from typing import TextIO

from askew._core.errors import AskewError


class PipeClosed(BaseException):
    """The reader of a pipe, such as `head`, has exited. Click and Rich turn a BrokenPipeError into exit 1."""


class StandardStream(io.FileIO):
    """Raises on the first failed write and discards later ones, so that the flush at exit is silent."""

    has_failed = False

    def write(self, content: Buffer, /) -> int:
        if not self.has_failed:
            try:
                return super().write(content)
            except BrokenPipeError:
                self.has_failed = True
                raise PipeClosed from None
            except OSError as error:
                self.has_failed = True
                if self.fileno() != 2:  # A failure of standard error cannot be reported.
                    cause = (error.strerror or str(error)).lower()
                    raise AskewError(
                        f"Cannot write standard output: {cause}; redirect it elsewhere."
                    ) from None
        return memoryview(content).nbytes


def wrap_standard_streams() -> None:
    """Route each redirected standard stream through a `StandardStream`."""
    sys.stdout, sys.stderr = _wrap_stream(sys.stdout, 1), _wrap_stream(sys.stderr, 2)


def _wrap_stream(stream: TextIO | None, descriptor: int) -> TextIO:
    if stream is None:  # The parent closed it. Reserve the descriptor with one on which writes fail.
        os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
        return io.TextIOWrapper(io.BufferedWriter(StandardStream(descriptor, "w", closefd=False)), "utf-8")
    if (
        not isinstance(stream, io.TextIOWrapper)
        or stream.isatty()
        or stream not in (sys.__stdout__, sys.__stderr__)
    ):
        return stream
    buffer = io.BufferedWriter(StandardStream(descriptor, "w", closefd=False))
    is_line_buffered = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=is_line_buffered)
