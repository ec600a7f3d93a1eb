"""askew review."""

import sys
from typing import Annotated

from askew._core.registry import require_extra
from askew.cli import options
from askew.cli.messages import print_to_stderr
from askew.cli.parameters import Option


def run_review(
    data: options.Data,
    label_file: Annotated[
        str | None,
        Option("--labels", metavar="FILE", help="Where verdicts are saved; DATA.askew-labels by default."),
    ] = None,
    port: options.Port = 0,
    browser: Annotated[
        bool, Option("--browser/--no-browser", help="Open the page, if this is a terminal.")
    ] = True,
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
    weights: options.Weights = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
) -> None:
    """Confirm or dismiss findings in a browser. The ranking learns from each verdict."""
    import secrets
    import threading
    import webbrowser

    with require_extra("serve", "askew review"):
        from askew.serve.review.app import create_app
        from askew.serve.review.session import ReviewSession, get_default_label_path
        from askew.serve.server import bind_socket, run_server
    from askew._core.files import read_permissions
    from askew.cli import steps

    token, label_file = secrets.token_urlsafe(16), label_file or get_default_label_path(data)
    with bind_socket("127.0.0.1", port, token) as (socket, url):
        pipeline_class = steps.select_pipeline(data)
        steps.validate_options(pipeline_class, data, weights=weights)
        estimator = steps.create_detector(detector, pipeline_class.task, seed, settings, weights)
        model = steps.create_model(pipeline_class, estimator, None, seed, types, ignore)
        steps.set_time_columns(model, time or (None if settings or detector != "auto" else "auto"), entity)
        batch = steps.read_source(pipeline_class, data, sheet, encoding, query).batch
        session = ReviewSession(model, batch, label_file, read_permissions(data))
        steps.print_columns(model, list_columns)

        def announce_url() -> None:
            print_to_stderr(
                f"Verdicts are saved in {session.file.path}, {session.reviewed_count:,} so far. "
                "Stop with Ctrl+C."
            )
            print(f"{url}/#{token}", flush=True)
            if browser and sys.stdout.isatty():
                threading.Thread(target=webbrowser.open, args=[f"{url}/#{token}"], daemon=True).start()

        run_server(create_app(session, steps.get_source_name(data), token), socket, announce_url)
