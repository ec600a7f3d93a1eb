"""askew export."""

from typing import Annotated

from askew.cli import options
from askew.cli.parameters import Option


def run_export(
    model_file: options.ModelFile,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")],
    false_alarm_rate: options.Rate = None,
    weights: options.Weights = None,
) -> None:
    """Write a model of images as an ONNX graph, which runs with onnxruntime alone."""
    from askew._core.decisions import select_rule
    from askew.cli import steps
    from askew.cli.outputs import Outputs
    from askew.model import get_pipeline

    with Outputs([model_file, weights], graph=output) as outputs:
        model = steps.load_model(model_file, false_alarm_rate, weights)
        content = get_pipeline(model).export_onnx(select_rule(model.false_alarm_rate).rate)
        with outputs.open_file("graph") as file:
            file.write(content)
