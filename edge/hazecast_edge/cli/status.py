"""`hazecast-edge status`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from hazecast_edge.cli._options import config_option, json_option, state_option


@click.command()
@state_option
@config_option
@json_option
def command(state: Path | None, config_file: Path | None, as_json: bool) -> None:
    """Show the agent's counters, alarms and sensor health. The agent may be running or stopped."""
    from hazecast_edge.storage.state import open_reader
    from hazecast_edge.storage.status import describe_state

    if state is None:  # loading the configuration is a third of the run time
        from hazecast_edge.config.loader import load_config

        state = load_config(config_file).state
    with open_reader(state.absolute()) as reader:
        status = describe_state(reader)
    click.echo(json.dumps(status, indent=2) if as_json else "\n".join(_format_status(status)))


def _format_status(status: dict[str, Any]) -> Iterator[str]:
    device = f"{status['name']}, {'running' if status['running'] else 'not running'}"
    yield f"Device     {device if status['name'] else 'not started yet'}"
    yield f"Model      {_format_model(status)}"
    if update := status["update"]:
        yield f"Update     {update['outcome']}: {update['reason']}"
    yield from _format_config(status["remote_config"])
    if status["page"] and status["running"]:
        yield f"Page       {status['page']}"
    yield f"Readings   {_format_reading_counts(status)}"
    closed_hour = f"; the newest closed hour is {status['closed_hour']}" if status["closed_hour"] else ""
    yield f"Forecasts  {status['forecasts_issued']:,}{closed_hour}"
    yield f"InfluxDB   {_format_outbox(status)}"
    if status["outlook_issued"]:
        yield f"Outlook    issued {status['outlook_issued']}"
    yield f"Weather    {status['weather']['summary']}"
    if attribution := status["weather"]["attribution"]:
        yield f"           {'; '.join(link['text'] for link in attribution)}"
    yield from (f"ALARM      {subject}: {message}" for subject, message in status["alarms"].items())
    if sensors := status["sensors"]:
        yield ""
        yield from _format_sensors(sensors)
    if status["rejects"]:
        yield "\nNewest refusals"
        yield from (f"  {row['time']}  {row['source']}: {row['reason']}" for row in status["rejects"])


def _format_config(remote: dict[str, Any] | None) -> Iterator[str]:
    if not remote:
        return
    overlay = f", overlaid by {remote['sha256'][:12]}: {remote['summary']}" if remote["sha256"] else " alone"
    yield f"Config     the local file{overlay}"
    if (verdict := remote["verdict"]) and verdict["outcome"] != "accepted":
        yield f"           {verdict['outcome']}: {verdict['reason']}"


def _format_model(status: dict[str, Any]) -> str:
    if not (model := status["model"]):
        return "none yet"
    training = (
        f"trained on hours before {model['trained_until']}" if model["trained_until"] else "the starter"
    )
    return f"{status['model_sha256'][:12]}, {training}"


def _format_reading_counts(status: dict[str, Any]) -> str:
    counts = {key.removeprefix("readings_"): status[key] for key in status if key.startswith("readings_")}
    always_shown = ("accepted", "rejected")
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name in always_shown)


def _format_outbox(status: dict[str, Any]) -> str:
    if not status["influx"]:
        return "not configured"
    loss_counts = {
        "lines refused": status["influx_refused"],
        "rows dropped at the disk cap": status["outbox_dropped"],
    }
    losses = (f"{count:,} {label}" for label, count in loss_counts.items() if count)
    return ", ".join([f"{status['outbox_pending']:,} rows to send", *losses])


def _format_sensors(sensors: dict[str, Any]) -> Iterator[str]:
    name_width = max(6, *map(len, sensors))
    skills = [skill for sensor in sensors.values() for skill in sensor["skills"].values()]
    band_headers = "".join(f"{band['leads'] + ' h':>16}" for band in skills[0]["bands"]) if skills else ""
    if band_headers:
        yield f"{'':{name_width}}  {'':22}  Mean error in µg/m³ by lead: ours / persistence's"
    yield f"{'Sensor':{name_width}}  {'Health':17}{'':5}{band_headers}"
    for name, sensor in sorted(sensors.items()):
        scored = {
            target: skill for target, skill in sensor["skills"].items() if skill["bands"][0]["count"]
        } or sensor["skills"]
        rows = [
            f"{target:5}" + "".join(f"{_format_band_errors(band):>16}" for band in skill["bands"])
            for target, skill in scored.items()
        ]
        yield f"{name:{name_width}}  {sensor['health']:17}{''.join(rows[:1])}"
        yield from (f"{'':{name_width}}  {'':17}{row}" for row in rows[1:])
        if sensor["health"] != "ok":
            yield f"  {sensor['reason']}"
        if targets := ", ".join(target for target, skill in scored.items() if skill["fallback"]):
            yield f"  The model has been worse than persistence for days; persistence is used for {targets}."


def _format_band_errors(band: dict[str, Any]) -> str:
    return "-" if band["mae"] is None else f"{band['mae']:.1f} / {band['persistence_mae']:.1f}"
