"""The command line. A command imports what it needs only when it runs, so that --help is instant."""

import atexit
import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence

import click

from askew._core.arguments import use_argument_formatter
from askew._core.errors import AskewError, AskewWarning
from askew._core.urls import redact_text
from askew.cli.app import run_app
from askew.cli.arguments import format_option
from askew.cli.messages import print_to_stderr, print_warning
from askew.cli.streams import PipeClosed, wrap_standard_streams


def _add_default_ray_address(arguments: list[str]) -> list[str]:
    """Give --ray its default address. Click would take a following file name as its value."""
    next_arguments = [*arguments[1:], ""]
    return [
        "--ray=local"
        if argument == "--ray" and not re.fullmatch(r"auto|local|\S+:\d+|\w+://\S+", next_argument)
        else argument
        for argument, next_argument in zip(arguments, next_arguments, strict=False)
    ]


def run_command(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    with warnings.catch_warnings(), use_argument_formatter(format_option):
        warnings.simplefilter("always", AskewWarning)
        warnings.showwarning = print_warning
        try:
            try:
                arguments = _add_default_ray_address(list(arguments)) or ["--help"]
                return run_app(arguments, "askew", standalone_mode=False) or 0
            finally:
                sys.stdout.flush()
        except AskewError as error:
            print_to_stderr(f"askew: {error}")
        except click.ClickException as error:
            message = redact_text(error.format_message()).rstrip(".")
            print_to_stderr(
                f"askew: {message}{' See' if message.endswith(('?', '?)')) else '; see'} askew --help."
            )
        except MemoryError:
            print_to_stderr("askew: The table does not fit in memory; split it, or ignore some columns.")
        except KeyboardInterrupt, click.Abort:
            return 130
        return 2


def _exit_without_teardown(exit_codes: list[int]) -> None:
    """Skip freeing each module and object, which takes 5% of a short run. Every output is closed by now."""
    if exit_codes:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_codes[0])


def main() -> None:
    # The first handler runs last, after those of the libraries that a command imports.
    atexit.register(_exit_without_teardown, exit_codes := list[int]())
    gc.set_threshold(500_000)  # Imports create no garbage, so collecting would only slow the start.
    # A thread waits this long for the GIL after each kernel, which is hundreds of times in a small request.
    sys.setswitchinterval(2e-4)
    # After a product, OpenBLAS's threads spin for 2 ** this many cycles, on cores that the pool needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Unwinding removes unfinished outputs.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # Not under nohup.
        signal.signal(signal.SIGHUP, lambda *_: sys.exit(129))
    wrap_standard_streams()
    try:
        exit_code = run_command(sys.argv[1:])
    except PipeClosed:
        exit_code = 141
    if "torch" not in sys.modules:  # PyTorch releases its devices and workers in the teardown.
        exit_codes.append(exit_code)
    sys.exit(exit_code)
