"""askew score."""

from typing import Annotated

from askew._core.errors import AskewError, emit_warning, format_suggestion
from askew._core.registry import require_extra
from askew.cli import options
from askew.cli.messages import print_to_stderr
from askew.cli.parameters import Option

FAILURE_CONDITIONS = ["anomalies", "drift"]


def run_score(
    model_file: options.ModelFile,
    data: options.Data,
    output: options.Output = None,
    report: options.Report = None,
    issues: options.Issues = None,
    cells: options.Cells = None,
    top: options.Top = 10,
    false_alarm_rate: options.Rate = None,
    fdr: options.Fdr = None,
    fail_on: Annotated[
        list[str] | None, Option(metavar="WHAT", help="Exit with 1 on anomalies, or on drift. Repeatable.")
    ] = None,
    ray: Annotated[
        str | None,
        Option(metavar="[ADDRESS]", help="Score on a Ray cluster, or a local Ray. -o is then a directory."),
    ] = None,
    state: options.State = None,
    list_columns: options.ListColumns = False,
    query: options.Query = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    heatmaps: options.Heatmaps = None,
    regions: options.Regions = None,
    defect_masks: options.DefectMasks = None,
    weights: options.Weights = None,
    threads: options.Threads = None,
) -> int:
    """Score another table or directory with a saved model.

    Each row is flagged independently, at the model's false-alarm rate, unless another rule is given.
    A classifier writes each row's class and its probability instead.
    """
    from askew._core.serialization import store
    from askew.cli import classifier, steps
    from askew.cli.outputs import Outputs
    from askew.model import get_pipeline, load

    steps.validate_rule(false_alarm_rate, fdr)
    conditions = {name.strip().lower() for value in fail_on or [] for name in value.split(",")}
    for name in conditions - set(FAILURE_CONDITIONS):
        raise AskewError(f"--fail-on cannot be {name!r}; {format_suggestion(name, FAILURE_CONDITIONS)}")
    if ray and (output in (None, "-") or data == "-" or query or fdr is not None or report or heatmaps):
        raise AskewError(
            "--ray reads files, flags each row independently and writes a directory; "
            "give -o DIR, and leave out --fdr, --query, --report and --heatmaps."
        )
    if ray and (regions or defect_masks):
        raise AskewError("--ray writes no regions; leave out --regions and --defect-masks.")
    if state == "-" or (state and ray):
        raise AskewError("--state takes a file that one process updates; name one, and leave out --ray.")
    # The state is the first output, and so the last to appear: a killed run can be repeated.
    with Outputs(
        [data, model_file, weights],
        state=state,
        table=None if ray else output,
        report=report,
        issues=issues,
        cells=cells,
        regions=regions,
    ) as outputs:
        if classifier.is_classifier(loaded := load(model_file, weights)):
            classifier.refuse_options(
                report=report,
                issues=issues,
                cells=cells,
                false_alarm_rate=false_alarm_rate,
                fdr=fdr,
                fail_on=fail_on,
                ray=ray,
                state=state,
                heatmaps=heatmaps,
                regions=regions,
                defect_masks=defect_masks,
            )
            classifier.score_classifier(loaded, data, sheet, encoding, query, outputs, list_columns)
            return 0
        pipeline = get_pipeline(model := steps.require_model(loaded, model_file, false_alarm_rate))
        steps.validate_options(type(pipeline), data, heatmaps=heatmaps, defect_masks=defect_masks)
        steps.validate_issue_outputs(type(pipeline), data, outputs)
        if ray and issues and not pipeline.has_columns:
            raise AskewError("--ray gathers issues from tables only; leave out --issues.")
        if pipeline.is_sequential and "drift" in conditions:
            raise AskewError("A model of a time series reports changes as events; use --fail-on anomalies.")
        if state:
            from askew.model.monitor import open_monitor

            monitor = open_monitor(model, state)
        if list_columns:
            steps.print_columns(model, list_columns)
        with outputs.reserve_image_directories([heatmaps, defect_masks], data):
            if ray and output:
                with require_extra("ray", "--ray"):
                    from askew import scale
                    from askew.model.ray_executor import connect_ray

                    with connect_ray(ray, threads):
                        findings = scale.score_files(model, data, output, top, sheet, encoding)
            else:
                with outputs.open_sink() as sink:
                    source = outputs.protect_source(pipeline.open_source(data, sheet, encoding, query=query))
                    findings = (monitor.update if state else model.judge)(source, fdr, top, output=sink)
            if drift_summary := steps.describe_drift(model, findings):
                emit_warning(drift_summary)
            steps.write_outputs(model, findings, data, top, outputs, heatmaps, defect_masks)
        if state:
            with outputs.open_file("state") as file:
                file.write(store.serialize_object(monitor))
    if ray:
        print_to_stderr(f"Wrote {output}.")
    return int(
        ("anomalies" in conditions and findings.n_flagged > 0)
        or ("drift" in conditions and bool(drift_summary))
    )
