"""askew embed."""

from typing import Annotated, Any

from askew._core import registry
from askew._core.errors import AskewError
from askew._core.formatting import format_count
from askew.cli import options
from askew.cli.messages import print_to_stderr
from askew.cli.parameters import Option

COLUMN_PREFIX = "embedding_"


def run_embed(
    data: options.Data,
    output: Annotated[
        str,
        Option("--output", "-o", metavar="FILE", help="Write every row with embedding_0, embedding_1, ..."),
    ],
    detector: Annotated[str, Option("--detector", metavar="NAME", help="moco or protonce.")] = "moco",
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
    """Learn features of rows or images without labels, and write them."""
    import pandas as pd

    from askew.cli import steps
    from askew.cli.computed_columns import write_computed_columns
    from askew.cli.outputs import Outputs

    with Outputs([data, weights], table=output) as outputs:
        name = registry.resolve_detector_name(detector, registry.Task.REPRESENTATION)
        transformer = steps.create_estimator(name, seed, settings, weights, types, ignore)
        pipeline_class = steps.select_pipeline(data)
        outputs.protect_source(source := steps.read_source(pipeline_class, data, sheet, encoding, query))
        columns = pipeline_class.convert_to_frame(source.batch).columns
        for column in columns[columns.str.fullmatch(rf"{COLUMN_PREFIX}\d+")]:
            raise AskewError(f"The table has a column {column!r}, which the output needs; rename it.")
        readable = pipeline_class.select_readable(source.batch)[0]
        transformer.fit(readable)

        def compute_columns(batch: Any) -> pd.DataFrame:
            return pd.DataFrame(transformer.transform(batch)).add_prefix(COLUMN_PREFIX)

        write_computed_columns(pipeline_class, source, compute_columns, outputs)
        features = format_count(len(transformer.get_feature_names_out()), "feature")
        print_to_stderr(
            f"{name} learned {features} from {format_count(len(readable), pipeline_class.item_name)}."
        )
