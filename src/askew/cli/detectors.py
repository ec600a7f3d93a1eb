"""askew detectors."""

import inspect
from typing import Annotated

from askew._core import registry
from askew.cli.parameters import Argument

SECTIONS = {
    "tables": registry.DETECTORS,
    "images": registry.IMAGE_DETECTORS,
    "time series": registry.SERIES_DETECTORS,
    "open world": registry.OPEN_WORLD,
}


def run_detectors(
    name: Annotated[str | None, Argument(help="Describe this detector, with its settings.")] = None,
) -> None:
    """List the detectors, and when to use each."""
    from askew.cli.terminal import print_table

    if name is None:
        for title, entries in SECTIONS.items():
            rows = [(key, entry.extra or "", entry.use) for key, entry in entries.items()]
            print_table([title, "extra", "use it for"], rows)
            print()
        for task, command in registry.COMMANDS.items():
            print(f"For {', '.join(registry.list_names(task))}: {command}")
        print("Choose one with --detector NAME. askew detectors NAME lists its settings.")
    else:
        detector = registry.make_detector(name, 0)
        print(f"{type(detector).__name__}: {inspect.cleandoc(detector.__doc__)}\n")
        print_table(["--set", "default"], [(key, str(value)) for key, value in detector.get_params().items()])
