"""askew fit."""

from typing import TYPE_CHECKING, Annotated

from askew._core import registry
from askew._core.errors import AskewError, emit_warning
from askew._core.formatting import escape_control_characters, format_count
from askew.cli import options
from askew.cli.messages import print_to_stderr
from askew.cli.parameters import Option

if TYPE_CHECKING:
    from askew._core.sources import Batch
    from askew.model import Model
    from askew.model.dispatch import AnyPipeline


def run_fit(
    data: options.Data,
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    clean: Annotated[bool, Option("--clean", help="Every row is known to be normal.")] = False,
    label: options.Label = None,
    anomalous: options.Anomalous = None,
    normal: options.Normal = None,
    label_file: options.LabelFile = None,
    false_alarm_rate: options.Rate = None,
    detector: options.Detector = "auto",
    settings: options.Settings = None,
    ignore: options.Ignore = None,
    types: options.Types = None,
    time: options.Time = None,
    entity: options.Entity = None,
    list_columns: options.ListColumns = False,
    query: options.Query = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    masks: options.Masks = None,
    roi: options.Roi = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    wild: Annotated[
        str | None,
        Option(metavar="DATA", help="With --classes: unlabelled data, of which some belongs to no class."),
    ] = None,
    domains: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="With --classes: fit a classifier for unseen domains, such as sites, named in this column. "
            "For images it is folder or subfolder.",
        ),
    ] = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
) -> None:
    """Fit a model on one table or directory, and save it."""
    from askew.cli import classifier, steps
    from askew.cli.outputs import Outputs
    from askew.model import get_pipeline, serialize_model

    if clean and label is not None:
        raise AskewError(
            "--clean says that no row is an anomaly, and --label that some may be; give one of them."
        )
    if (classes or wild or domains) and (clean or label or label_file or masks or anomalous or normal):
        raise AskewError(
            "--classes, --domains and --wild take no labels of anomalies; "
            "leave out --clean, --label and --masks."
        )
    if roi and (classes or wild or domains):
        raise AskewError("--classes, --domains and --wild judge whole images; leave out --roi.")
    with Outputs([data, wild, masks, roi, weights, label_file], model=output) as outputs:
        pipeline_class = steps.select_pipeline(data)
        steps.validate_options(pipeline_class, data, weights=weights, masks=masks, roi=roi)
        if domains or registry.find_class_name(detector) in registry.list_names(registry.Task.GENERALIZATION):
            name = registry.resolve_detector_name(detector, registry.Task.GENERALIZATION)
            if not classes:
                raise AskewError(f"{name} is a classifier; name the column of classes with --classes.")
            classifier.refuse_options(wild=wild, time=time, entity=entity, false_alarm_rate=false_alarm_rate)
            estimator = steps.create_estimator(name, seed, settings, weights, types, ignore)
            outputs.protect_source(loaded := steps.read_source(pipeline_class, data, sheet, encoding, query))
            readable = pipeline_class.select_readable(loaded.batch)[0]
            classifier.fit_classifier(estimator, readable, classes, domains, outputs, list_columns)
            return
        model = steps.create_model(pipeline_class, detector, false_alarm_rate, seed, types, ignore, label)
        steps.set_time_columns(model, time, entity)
        if classes or wild:
            batch = steps.read_source(pipeline_class, data, sheet, encoding, query).batch
            wild_batch = (
                None if wild is None else steps.read_source(pipeline_class, wild, None, encoding).batch
            )
            default_name = _select_default_detector(batch, classes, wild_batch)
            model.detector = steps.create_detector(
                detector, registry.Task.OOD, seed, settings, weights, default_name
            )
            model.fit(batch, classes=classes, wild=wild_batch)
        else:
            model.detector = steps.create_detector(
                detector, pipeline_class.task, seed, settings, weights, roi=roi
            )
            labels = steps.Labels(label, anomalous or (), normal or (), label_file, clean)
            source = outputs.protect_source(pipeline_class.open_source(data, sheet, encoding, masks, query))
            model.fit(source, labels, masks)
            if time is None and not (entity or label or label_file):
                steps.print_series_hint(model, source)
        steps.print_columns(model, list_columns)
        if classes:
            _print_classes(model, get_pipeline(model), has_wild=wild is not None)
        with outputs.open_file("model") as file:
            file.write(serialize_model(model))
    _print_model_summary(get_pipeline(model))


def _select_default_detector(batch: Batch, classes: str | None, wild_batch: Batch | None) -> str:
    with registry.require_extra("deep", "--classes"):
        from askew.open_world.class_training import read_class_data

    return registry.select_default_ood_detector(bool(read_class_data(batch, classes, wild_batch)[1].wild))


def _print_classes(model: Model, pipeline: AnyPipeline, has_wild: bool) -> None:
    detector = model.detector_
    print_to_stderr(
        f"The known classes are {escape_control_characters(', '.join(map(str, detector.classes_)), 200)}."
    )
    if hasattr(detector, "n_candidates_"):
        wild_items = format_count(detector.n_wild_, f"wild {pipeline.item_name}")
        print_to_stderr(f"Of {wild_items}, {detector.n_candidates_:,} are candidates for being foreign.")
    elif has_wild:
        emit_warning(f"{pipeline.detector_name} does not learn from wild data; SAL does.")


def _print_model_summary(pipeline: AnyPipeline) -> None:
    calibration, item_name = pipeline.calibration, pipeline.item_name
    items = format_count(
        calibration.n_rows, f"{'clean' if calibration.is_conformal else 'unlabelled'} {item_name}"
    )
    print_to_stderr(f"The model is {pipeline.detector_name}, calibrated on {items}.")
    if not calibration.is_conformal:
        print_to_stderr(
            "Its false-alarm rate is an estimate. "
            f"If the {item_name}s are known to be normal, --clean makes it exact."
        )
    if retained_data := pipeline.describe_retained_data():
        print_to_stderr(f"The file holds {retained_data}. Share it as you would the data.")
