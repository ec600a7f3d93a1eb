"""Builds a Click command from a function's annotations. Typer would add a tenth of a second to each run."""

import inspect
from collections.abc import Callable
from typing import Any, get_args, get_origin

import click


class Option:
    """The arguments of `click.Option`. Its name, type and default come from the annotated parameter."""

    def __init__(self, *flags: str, **settings: Any) -> None:
        self.flags, self.settings = flags, settings

    def build_parameter(self, name: str, value_type: Any, defaults: dict[str, Any]) -> click.Parameter:
        flags = self.flags or (f"--{name.replace('_', '-')}",)
        if value_type is bool:
            inferred: dict[str, Any] = {"is_flag": True}
        elif get_origin(value_type) is list:
            inferred = {"multiple": True, "callback": lambda _, __, values: list(values) or None}
        else:
            inferred = {"type": value_type}
        return click.Option([name, *flags], show_default=True, **inferred | defaults | self.settings)


class Argument(Option):
    """The arguments of `click.Argument`."""

    def build_parameter(self, name: str, value_type: Any, defaults: dict[str, Any]) -> click.Parameter:
        return click.Argument([name], **defaults | self.settings)


def build_command(name: str, function: Callable[..., int | None]) -> click.Command:
    """Return the command that calls `function`, whose parameters are `Annotated` with an `Option`."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        annotation, option = get_args(parameter.annotation)
        is_required = parameter.default is parameter.empty
        defaults = {"required": True} if is_required else {"default": parameter.default}
        value_type = get_args(annotation)[0] if parameter.default is None else annotation  # without `| None`
        parameters.append(option.build_parameter(parameter.name, value_type, defaults))
    return click.Command(name, callback=function, params=parameters, help=inspect.getdoc(function))
