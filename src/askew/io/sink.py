"""The sink that writes results to one file or stream."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import pandas as pd

from askew._core.arrays import DataLike, PathLike
from askew._core.errors import AskewError
from askew._core.files import Permissions, read_permissions, write_atomically
from askew._core.findings import Findings
from askew._core.sources import Batch, ResultSink
from askew._core.urls import is_url, resolve_sqlite_url
from askew.io.writers import Writer, create_writer

type Output = PathLike | ResultSink[Any] | None  # `Any`: each sink has its own type of rendered batch.


@dataclass
class StreamSink(ResultSink[object]):
    """Writes to an open binary stream, in the format of `writer`."""

    writer: Writer
    stream: IO[bytes]
    lists_flagged_rows: bool = True

    def __post_init__(self) -> None:
        self.requires_schema = self.writer.is_typed

    def update_schema(self, batch: Batch) -> None:
        assert isinstance(batch, pd.DataFrame)
        self.writer.update_schema(batch)

    def render_batch(self, start: int, findings: Findings) -> object:
        return self.writer.render_chunk(findings.to_frame())

    def write_batches(self, rendered: Iterable[object]) -> None:
        self.writer.write_chunks(rendered, self.stream)

    def write_findings(self, findings: Findings) -> None:
        self.writer(findings.to_frame(), self.stream)


@contextmanager
def open_sink(output: Output, inputs: DataLike, permissions: Permissions) -> Iterator[ResultSink[Any] | None]:
    """Yield the sink for `output`. A file appears atomically, and is no more readable than `inputs`."""
    if output is None or isinstance(output, ResultSink):
        yield output
        return
    writer, output_path = create_writer(os.fspath(output)), os.path.expanduser(output)
    for item in inputs if isinstance(inputs, list) else [inputs]:
        input_path = (
            os.path.expanduser(resolve_sqlite_url(item)) if isinstance(item, str | os.PathLike) else ""
        )
        both_exist = all(map(os.path.exists, [input_path, output_path]))
        if os.path.samefile(input_path, output_path) if both_exist else is_url(input_path) and item == output:
            raise AskewError(f"The output {output} is also an input; choose another name for it.")
    with (
        write_atomically(output, permissions & read_permissions(inputs)) as temporary_path,
        temporary_path.open("wb") as stream,
    ):
        yield StreamSink(writer, stream)
