"""The operator's console, as an ASGI app. It needs the `dashboard` extra, and no app code."""

from jobqueue.dashboard.app import create_app

__all__ = ["create_app"]
