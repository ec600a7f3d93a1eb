"""Arguments and options that several commands share."""

from typing import Annotated

from click import Context, IntRange, Parameter

from askew.cli.parameters import Argument, Option


def _apply_thread_count(context: Context, parameter: Parameter, requested_count: int | None) -> int | None:
    if requested_count is not None:
        from askew._core.threads import set_threads

        set_threads(requested_count)
    return requested_count


Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet, Feather, xlsx, JSON or JSON Lines file, "
        "a directory or quoted pattern of them, - for standard input, or a directory of images. "
        "Tables may be at s3://, gs:// or https://, or in a database: postgresql:// or an SQLite file.",
    ),
]
Output = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write every row with its score, p-value, flag and reason; - is standard output.",
    ),
]
Issues = Annotated[
    str | None,
    Option("--issues", metavar="FILE", help="Write a row for each issue: the rows that share a cause."),
]
Cells = Annotated[
    str | None,
    Option(
        "--cells", metavar="FILE", help="Write each cell that is believed wrong, with any suggested value."
    ),
]
Report = Annotated[str | None, Option("--report", metavar="FILE", help="Write an HTML report.")]
Detector = Annotated[str, Option("--detector", metavar="NAME", help="See askew detectors.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the detector. Repeatable.")
]
Ignore = Annotated[
    list[str] | None, Option("--ignore", metavar="COL", help="Leave a column out. Repeatable.")
]
Types = Annotated[
    list[str] | None,
    Option(
        "--type",
        metavar="COL=KIND",
        help="Read a column as number, number-comma, counter, category, boolean, date, "
        "date-dmy, date-mdy, time, duration, id or text. Repeatable.",
    ),
]
Label = Annotated[
    str | None,
    Option(
        "--label",
        metavar="COL",
        help="The column that marks anomalies: 1/0, yes/no or true/false; blank is unknown. "
        "For images it is folder: each image's subdirectory.",
    ),
]
LabelFile = Annotated[
    str | None, Option("--labels", metavar="FILE", help="The verdicts that askew review saved or exported.")
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file written by askew fit.")]
Port = Annotated[int, Option("--port", metavar="N", type=IntRange(0, 65535), help="0 is any free port.")]
Anomalous = Annotated[
    list[str] | None, Option("--anomalous", metavar="VALUE", help="A label that means anomaly. Repeatable.")
]
Normal = Annotated[
    list[str] | None, Option("--normal", metavar="VALUE", help="A label that means normal. Repeatable.")
]
Time = Annotated[
    str | None,
    Option(
        "--time",
        metavar="COL",
        help="A series' time column, auto or none. scan defaults to auto, and fit to none.",
    ),
]
Entity = Annotated[
    list[str] | None,
    Option("--entity", metavar="COL", help="A column that tells time series apart. Repeatable."),
]
State = Annotated[
    str | None,
    Option("--state", metavar="FILE", help="Time series: continue from this file, and update it."),
]
Query = Annotated[
    str | None,
    Option("--query", metavar="SQL", help="Selects the rows of a database. It runs once, and read-only."),
]
Sheet = Annotated[str | None, Option("--sheet", metavar="NAME", help="The sheet of a workbook.")]
Encoding = Annotated[
    str | None,
    Option("--encoding", metavar="NAME", help="A text file's encoding, such as cp1250; guessed by default."),
]
ListColumns = Annotated[bool, Option("--columns", help="List every column, with its kind and what it holds.")]
Seed = Annotated[int, Option("--seed", metavar="N", help="The random seed.")]
Threads = Annotated[
    int | None,
    Option(
        "--threads", metavar="N", callback=_apply_thread_count, help="Threads to use; every core by default."
    ),
]
Top = Annotated[
    int,
    Option(
        "--top",
        metavar="N",
        help="List this many issues, and as many of the most unusual rows, flagged or not.",
    ),
]
Rate = Annotated[
    float | None,
    Option(
        "--false-alarm-rate", metavar="RATE", help="Flag this fraction of normal rows, each independently."
    ),
]
Fdr = Annotated[
    float | None,
    Option(
        "--fdr",
        metavar="RATE",
        help="Flag rows so that about this fraction of the flags is false.",
    ),
]
Masks = Annotated[
    str | None,
    Option("--masks", metavar="DIR", help="Images: outlines of the known defects, named like them."),
]
Heatmaps = Annotated[
    str | None,
    Option("--heatmaps", metavar="DIR", help="Images: write each one's heat map to this directory."),
]
Regions = Annotated[
    str | None,
    Option("--regions", metavar="FILE", help="Images: write the box and the area of each defect."),
]
DefectMasks = Annotated[
    str | None,
    Option(
        "--defect-masks", metavar="DIR", help="Images: write each one's mask of defects to this directory."
    ),
]
Roi = Annotated[
    str | None,
    Option("--roi", metavar="MASK", help="Images: examine only the part that is not black in this image."),
]
Weights = Annotated[
    str | None,
    Option("--weights", metavar="FILE", help="Images: a local file with the backbone's weights."),
]
Classes = Annotated[
    str | None,
    Option(
        "--classes",
        metavar="COL",
        help="The column of known classes; for images, folder. Blank is unlabelled.",
    ),
]
