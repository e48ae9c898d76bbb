"""Calls the services' hooks, and keeps an error in one from stopping the agent."""

import logging
import sqlite3
from collections.abc import Callable
from functools import partial

from hazecast_edge.common.steps import Steps, run_steps
from hazecast_edge.service import Service

log = logging.getLogger(__name__)


class ServiceGroup:
    """The running services, and the commits that they have requested. `commit` performs one."""

    def __init__(self, commit: Callable[[], None]) -> None:
        self.services: list[Service] = []
        self.commit_requests: list[Callable[[], object] | None] = []
        self._commit = commit

    def notify_services(self, call_hook: Callable[[Service], None]) -> None:
        run_steps(self.notify_in_steps(call_hook))

    def notify_in_steps(self, call_hook: Callable[[Service], None]) -> Steps[None]:
        for service in self.services:
            call_guarded(partial(call_hook, service))
            yield
        self.serve_commit_requests()

    def serve_commit_requests(self) -> None:
        while requests := self.commit_requests:
            self.commit_requests = []
            self._commit()
            for callback in filter(None, requests):
                call_guarded(callback)


def call_guarded(callback: Callable[[], object]) -> None:
    try:
        callback()
    except Exception as error:
        log_or_raise(error)


def log_or_raise(error: Exception) -> None:
    """Log `error`, unless it is a database error, after which the supervisor must rebuild the agent."""
    if isinstance(error, sqlite3.Error):
        raise error
    log.error("Continuing after an unexpected error", exc_info=error)
