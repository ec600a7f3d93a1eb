"""A model behind HTTP."""

from askew.serve.app import create_app

__all__ = ["create_app"]
