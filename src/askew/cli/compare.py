"""askew compare."""

from typing import IO, TYPE_CHECKING, Annotated, cast

from askew._core import registry
from askew._core.errors import AskewError, format_suggestion
from askew.cli import options
from askew.cli.parameters import Option

if TYPE_CHECKING:
    from askew.evaluate import Comparison
    from askew.evaluate.splits import SplitName


def run_compare(
    data: options.Data,
    label: options.Label = None,
    anomalous: options.Anomalous = None,
    normal: options.Normal = None,
    detector: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A detector, or all. Repeatable. Six fast ones by default."),
    ] = None,
    split: Annotated[
        list[str] | None, Option(metavar="NAME", help="clean, unlabelled or few. Repeatable. All by default.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="How many times to split and fit.")] = 3,
    n_labels: Annotated[int, Option(metavar="N", help="Labelled anomalies in the few split.")] = 10,
    time: options.Time = None,
    entity: options.Entity = None,
    max_rows: Annotated[int, Option(metavar="N", help="A larger table is sampled.")] = 10_000,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write every run's metrics.")
    ] = None,
    report: options.Report = None,
    settings: options.Settings = None,
    ignore: options.Ignore = None,
    types: options.Types = None,
    query: options.Query = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    weights: options.Weights = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
) -> None:
    """Measure detectors on one table, or one directory of images.

    Without --label, four kinds of anomaly are planted in a synthetic copy of the table.
    """
    from askew import evaluate
    from askew.cli import steps
    from askew.cli.outputs import Outputs
    from askew.cli.report.comparison import render_comparison_report

    with Outputs([data, weights], table=output, report=report) as outputs:
        pipeline_class = steps.select_pipeline(data)
        steps.validate_options(pipeline_class, data, weights=weights)
        time = None if time == "none" else time or ("auto" if entity else None)
        task = registry.Task.SERIES if time else pipeline_class.task
        detectors = _select_detectors(detector, task, steps.parse_settings(settings, weights))
        labels = steps.Labels(label, anomalous or (), normal or ())
        comparison = evaluate.compare(
            steps.read_source(pipeline_class, data, sheet, encoding, query),
            labels,
            detectors,
            splits=cast("list[SplitName] | None", split),  # `compare` validates them.
            seeds=seeds,
            n_labels=n_labels,
            max_rows=max_rows,
            random_state=seed,
            types=steps.parse_pairs("--type", types),
            ignore=ignore or [],
            time=time,
            entity=entity,
        )
        if (comparison.runs.error != "").all():
            raise AskewError(f"No detector could be measured: {comparison.runs.error.iloc[0]}")
        outputs.write_report(lambda: render_comparison_report(comparison, steps.get_source_name(data)))
        outputs.write_table(comparison.runs.drop(columns="headline"))
        _print_comparison(comparison, outputs.terminal)


def _select_detectors(
    names: list[str] | None, task: registry.Task, settings: dict[str, object]
) -> dict[str, object]:
    """Return detectors by class name. Each setting is passed to every detector that has it."""
    from askew.evaluate.comparison import get_default_detectors

    requested = [part.strip() for name in names or get_default_detectors(task) for part in name.split(",")]
    requested = registry.list_names(task) if "all" in requested else requested
    class_names = [registry.resolve_detector_name(name, task) for name in requested]
    if not settings:
        return {name: name for name in class_names}
    parameters = {name: registry.make_detector(name).get_params() for name in class_names}
    known_keys = sorted({key for keys in parameters.values() for key in keys})
    for key in settings.keys() - known_keys:
        raise AskewError(
            f"None of these detectors has a setting {key!r}; {format_suggestion(key, known_keys)}"
        )
    return {
        name: registry.make_detector(name).set_params(
            **{key: settings[key] for key in settings if key in keys}
        )
        for name, keys in parameters.items()
    }


def _print_comparison(comparison: Comparison, file: IO[str]) -> None:
    from askew.cli.terminal import print_table
    from askew.evaluate.wording import describe_winner, format_sections, get_headings

    names = get_headings(comparison)
    for task, title, rows in format_sections(comparison):
        column_count = len(names) - (not any(row[-1] for row in rows))  # The last column holds errors.
        print(f"\n{title}", file=file)
        print_table(
            names[:column_count], [row[:column_count] for row in rows], range(1, len(names) - 1), file
        )
        if winner := describe_winner(comparison, task):
            print(winner, file=file)
    if len(curve := comparison.by_labels()):
        table = curve.auroc.unstack().map("{:.3f}".format, na_action="ignore").fillna("")
        print("\nAUROC against the number of labelled anomalies", file=file)
        print_table(["detector", *map(str, table.columns)], list(table.itertuples()), range(1, 9), file)
