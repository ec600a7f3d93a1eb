"""askew serve."""

from typing import Annotated

from askew._core.registry import require_extra
from askew.cli import options
from askew.cli.messages import print_to_stderr
from askew.cli.parameters import Option


def run_serve(
    model_file: options.ModelFile,
    port: options.Port = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(
            "--token",
            metavar="SECRET",
            envvar="ASKEW_TOKEN",
            help="What clients must send as a bearer token. Safer in ASKEW_TOKEN.",
        ),
    ] = None,
    false_alarm_rate: options.Rate = None,
    state: options.State = None,
    weights: options.Weights = None,
    threads: options.Threads = None,
) -> None:
    """Score over HTTP: POST /score takes JSON records, CSV or images."""
    with require_extra("serve", "askew serve"):
        from askew.serve import create_app
        from askew.serve.server import bind_socket, run_server
    from askew.cli import steps

    with bind_socket(host, port, token) as (socket, url):
        app = create_app(steps.load_model(model_file, false_alarm_rate, weights), token, state)
        run_server(
            app,
            socket,
            lambda: print_to_stderr(
                f"Serving {steps.get_source_name(model_file)} at {url}; stop with Ctrl+C."
            ),
        )
