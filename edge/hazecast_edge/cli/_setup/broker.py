"""The step of `setup` that finds a broker and a login that it accepts."""

from pathlib import Path
from typing import Any

import click
import msgspec

from hazecast_edge.cli._setup.document import ConfigDocument
from hazecast_edge.cli._setup.prompts import Prompter
from hazecast_edge.common.atomic_file import open_atomic
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import BrokerConfig, validate_url
from hazecast_edge.net.mqtt_client import BrokerError, BrokerLoginError, connect_to_broker


class _PromptedLogin(BrokerConfig):
    """A broker whose password is held in memory until the configuration is saved."""

    password: str = ""

    def read_credentials(self) -> tuple[str | None, str | None]:
        return self.username, self.password


def parse_broker_url(text: str) -> str:
    """Return the URL for `text`, which may be a bare host or host:port. Raise ValueError."""
    url = text if "://" in text else f"mqtt://{text}"
    validate_url(url, "mqtt", "mqtts")
    return url


def configure_broker(document: ConfigDocument, prompter: Prompter, url: str | None) -> BrokerConfig:
    """Return the broker at `url`, or else the configured or local one. Ask until one connects."""
    url = url or document.parse_config().broker.url
    while True:
        if url != document.settings.get("broker", {}).get("url"):
            document.update_section("broker", {"url": url})
        try:
            broker = _log_in(document.parse_config().broker, prompter)
        except BrokerError as error:
            if not prompter.is_interactive:
                raise UserError(
                    f"{error} Nothing was changed. Name another with --broker, or omit --yes to be asked."
                ) from None
            click.echo(
                f"{error}\nIf you have no broker, `sudo deploy/install.sh --first-broker` installs one."
            )
            url = prompter.ask_value("The broker's address", url, parse_broker_url)
        else:
            click.echo(f"Connected to the broker at {url}.")
            if isinstance(broker, _PromptedLogin):
                login = {"username": broker.username, "password_file": _get_password_path(document).name}
                document.update_section("broker", login)
            return broker


def save_password(document: ConfigDocument, broker: BrokerConfig) -> None:
    """Write the password of `broker` beside the configuration, if the user has typed one."""
    if isinstance(broker, _PromptedLogin):
        with open_atomic(path := _get_password_path(document), durable=True, private=True) as file:
            file.write(f"{broker.password}\n".encode())
        click.echo(f"Saved the broker's password in {path}, which other users cannot read.")


def _get_password_path(document: ConfigDocument) -> Path:
    return document.path.resolve().with_suffix(".password")


def _log_in(broker: BrokerConfig, prompter: Prompter) -> BrokerConfig:
    """Return `broker` with credentials that it accepts. Raise BrokerError."""
    while True:
        try:
            connect_to_broker(broker).disconnect()
        except BrokerLoginError:
            if not prompter.is_interactive:
                raise
            problem = "refused that login" if broker.read_username() else "needs a login"
            click.echo(f"The broker at {broker.url} {problem}.")
            login: dict[str, Any] = {
                "username": click.prompt("User name", broker.read_username()).strip(),
                "password": click.prompt("Password", hide_input=True).strip(),  # as `read_secret` does
            }
            broker = _PromptedLogin(**msgspec.structs.asdict(broker) | login)
        else:
            return broker
