"""Settings are dataclass fields. Their type annotations carry the limits, checked here once."""

import dataclasses
import functools
import typing
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from askew._core.errors import AskewError

Count = Annotated[int, Meta(ge=1)]
CountOrZero = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(gt=0, lt=1)]
FractionOrZero = Annotated[float, Meta(ge=0, lt=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)] | None


@functools.cache
def _get_annotations(cls: type) -> dict[str, object]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _convert_scalars(value: object) -> object:
    """Return `value` with Python's numbers in place of NumPy's, in a list or a tuple too."""
    if isinstance(value, list | tuple):
        return [*map(_convert_scalars, value)]
    return value.item() if isinstance(value, np.generic) else value


def check_parameter(name: str, value: object, annotation: object) -> None:
    """Raise AskewError if `annotation` does not allow `value` for the parameter `name`."""
    try:
        msgspec.convert(_convert_scalars(value), annotation)
    except msgspec.ValidationError as error:
        options = [option for option in typing.get_args(annotation) if isinstance(option, str)]
        cause = f"choose from {', '.join(options)}" if options else str(error).replace("`", "")
        raise AskewError(f"{name} cannot be {value!r}: {cause[0].lower()}{cause[1:]}.") from None


def check_settings(estimator: Any) -> None:
    """Check every field of a dataclass estimator."""
    for name, annotation in _get_annotations(estimator.__class__).items():
        check_parameter(f"{type(estimator).__name__}'s setting {name}", getattr(estimator, name), annotation)
