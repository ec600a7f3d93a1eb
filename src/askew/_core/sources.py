"""Batches, and the sources, executors and sinks that the engine connects."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from askew._core.arrays import IndexArray, PathLike
from askew._core.threads import acquire_thread_pool, map_with_prefetch, split_range

if TYPE_CHECKING:
    from askew._core.findings import Findings


class Batch(Protocol):
    """Items that are scored together, such as the rows of a DataFrame."""

    def __len__(self) -> int: ...

    def take(self, indices: IndexArray, /) -> Self: ...


class DataSource[B: Sized](ABC):
    """Batches that can be iterated over repeatedly, in the same order."""

    paths: Sequence[PathLike] = ()  # The files that are read; "-" is standard input.
    name: str | None = None  # The file name of a partition, or of a source that has one file.

    @property
    def has_typed_cells(self) -> bool:
        """Whether each cell has a type of its own, as in JSON."""
        return False

    @property
    def has_fixed_schema(self) -> bool:
        """Whether the first batch shows the type of every column."""
        return False

    @abstractmethod
    def iter_batches(self) -> Iterator[B]:
        """Yield at least one batch."""

    def split_partitions(self, batch_size: int, map_tasks: TaskMapper) -> Sequence[DataSource[B]]:
        """Return sources that separate processes can read, and that together hold every item once."""
        raise NotImplementedError


@dataclass
class PartitionedSource[B: Sized](DataSource[B]):
    """The result of `split_partitions`, as one source."""

    partitions: Sequence[DataSource[B]]

    def iter_batches(self) -> Iterator[B]:
        return (batch for partition in self.partitions for batch in partition.iter_batches())


@dataclass
class InMemorySource[B: Batch](DataSource[B]):
    """A source with one batch."""

    batch: B
    paths: Sequence[PathLike] = ()

    def iter_batches(self) -> Iterator[B]:
        yield self.batch

    def split_partitions(self, batch_size: int, map_tasks: TaskMapper) -> Sequence[DataSource[B]]:
        slices = split_range(len(self.batch), batch_size)
        return [InMemorySource(self.batch.take(np.arange(rows.start, rows.stop))) for rows in slices]


def enumerate_batches[B: Sized](source: DataSource[B], start: int = 0) -> Iterator[tuple[int, B]]:
    """Yield each batch after the index of its first item, counted from `start`."""
    for batch in source.iter_batches():
        yield start, batch
        start += len(batch)


class TaskMapper(Protocol):
    """`map`, or the like on other processes."""

    def __call__[T, R](self, function: Callable[[T], R], tasks: Iterable[T], /) -> Iterator[R]: ...


class Executor(Protocol):
    def map_batches[B: Sized, R](self, function: Callable[[int, B], R], source: DataSource[B]) -> Iterator[R]:
        """Yield `function(start, batch)` for each batch. `start` is unique, and ascends with the source."""


class ThreadExecutor:
    """Processes whole batches on a thread pool, and yields the results in order."""

    def map_batches[B: Sized, R](self, function: Callable[[int, B], R], source: DataSource[B]) -> Iterator[R]:
        with acquire_thread_pool():
            yield from map_with_prefetch(lambda item: function(*item), enumerate_batches(source))


class ResultSink[R](ABC):
    """Receives every item with its results. `R` is one batch in the output's format."""

    requires_schema = False  # Whether `update_schema` must see every batch before any is rendered.
    lists_flagged_rows = True  # If False, the findings of a long table explain only its top rows again.

    def update_schema(self, batch: Batch) -> None:  # noqa: B027
        """Widen the output's column types to hold `batch`."""

    @abstractmethod
    def render_batch(self, start: int, findings: Findings) -> R:
        """Convert the batch whose first item has the index `start`. It runs on the executor's workers."""

    @abstractmethod
    def write_batches(self, rendered: Iterable[R]) -> None:
        """Consume every rendered batch."""

    def write_findings(self, findings: Findings) -> None:
        """Write the results of a source that has one batch."""
        self.write_batches([self.render_batch(0, findings)])
