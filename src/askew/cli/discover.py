"""askew discover."""

from typing import Annotated

from askew._core.formatting import escape_control_characters
from askew.cli import options
from askew.cli.parameters import Option


def run_discover(
    data: options.Data,
    classes: Annotated[
        str, Option(metavar="COL", help="The column of known classes, blank where unknown; or folder.")
    ],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write every row with askew_group.")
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
    """Cluster unlabelled rows or images into known classes and new ones."""
    import pandas as pd

    from askew.cli import steps, terminal
    from askew.cli.outputs import Outputs

    with Outputs([data, weights], table=output, report=report) as outputs:
        gpc = steps.create_estimator("GPC", seed, settings, weights, types, ignore)
        from askew.cli.report.groups import format_headline, render_groups_report
        from askew.open_world.discover.groups import describe_groups

        pipeline_class = steps.select_pipeline(data)
        outputs.protect_source(loaded := steps.read_source(pipeline_class, data, sheet, encoding, query))
        batch = loaded.batch
        frame = pipeline_class.convert_to_frame(batch).drop(columns="askew_group", errors="ignore")
        batch, readable_indices = pipeline_class.select_readable(batch)
        groups = describe_groups(gpc.fit(batch, classes), batch)
        group_names = pd.array([None] * len(frame), dtype="str")  # An unreadable item has no group.
        group_names[readable_indices] = gpc.names_[gpc.labels_]
        outputs.write_table(frame.assign(askew_group=group_names))
        outputs.write_report(
            lambda: render_groups_report(groups, pipeline_class, batch, steps.get_source_name(data))
        )

        item_name, has_columns = pipeline_class.item_name, pipeline_class.has_columns
        print(f"\n{format_headline(groups, item_name)}\n", file=outputs.terminal)
        rows = [
            [
                escape_control_characters(group.name, 30),
                "new" if group.is_new else "known",
                f"{group.size:,}",
                f"{group.n_labeled:,}",
                "; ".join(group.traits)
                if has_columns
                else ", ".join(frame.index[readable_indices[group.typical[:3]]]),
            ]
            for group in groups
        ]
        headings = [
            "group",
            "kind",
            f"{item_name}s",
            "labelled",
            "set apart by" if has_columns else "typical",
        ]
        terminal.print_table(headings, rows, [2, 3], outputs.terminal)
