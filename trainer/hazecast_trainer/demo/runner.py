"""Runs the demo: trains a model, starts a broker and the agent, replays readings and shows the forecasts."""

import math
import select
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import tomli_w
from rich.console import Group
from rich.live import Live

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.config.site import STARTER, Config
from hazecast_edge.config.web import DEFAULT_LISTEN
from hazecast_edge.data.outlook import encode_outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from hazecast_edge.net.topics import Topics
from hazecast_edge.storage.database import lock_directory
from hazecast_edge.storage.rescreening import rescreen_hours
from hazecast_edge.storage.state import open_reader, open_writer
from hazecast_trainer.demo import display, replay
from hazecast_trainer.demo.agent_process import run_agent_process
from hazecast_trainer.demo.broker import LOOPBACK, run_embedded_broker
from hazecast_trainer.demo.scenario import Scenario
from hazecast_trainer.reports.terminal import create_console, print_blocks, show_progress
from hazecast_trainer.training import TrainingOptions, train_model

TRAINING_SECONDS = 8
REPLAY_SECONDS = 24.0  # for all the hours up to the current one
GRACE_SECONDS = 0.2  # a replayed hour lasts 0.1 s, so the default would stall on a silent sensor
FRAME_SECONDS = 0.2
PIPED_FRAME_SECONDS = 10.0  # in a pipe or a file, frames accumulate
AGENT_TIMEOUT = 60.0  # seconds for the agent to connect, and for its first forecast


def run_demo(scenario: Scenario, standard: str, seconds: float | None) -> None:
    """Run until `seconds` after the first reading, or until a signal. All files are temporary."""
    print_blocks(f"1. {scenario.description}")
    with (
        _handle_stop_signals(signal.default_int_handler),
        TemporaryDirectory(prefix="hazecast-demo-") as name,
    ):
        directory, stop = Path(name), threading.Event()
        model_name = _train_or_use_starter(scenario, directory / "model.onnx")
        with _handle_stop_signals(lambda *_: stop.set()):
            with run_embedded_broker() as broker_url:
                config_file = directory / "site.toml"
                config = _write_config(config_file, scenario, model_name, broker_url, standard)
                _import_history(scenario, config)
                _run_agent(scenario, config, config_file, stop, seconds or math.inf)
            with open_reader(config.state) as state:
                print_blocks(
                    "", "Next, your own sensor: hazecast-edge run --help", display.format_counts(state)
                )


def _train_or_use_starter(scenario: Scenario, path: Path) -> str:
    """Return the `model` setting: `path`, or the starter if the history cannot be trained on."""
    # The starter serves the other pollutants, which keeps the training short.
    options = TrainingOptions(until=scenario.replay_start, budget=TRAINING_SECONDS, targets=("pm25",))
    started = time.monotonic()
    try:
        with show_progress("Training") as update:
            result = train_model(scenario.table, Config(), options, scenario.outlooks, update)
    except UserError as error:
        print_blocks(f"2. Took the starter model, which needs no history. {str(error).partition('. ')[0]}.")
        return STARTER
    path.write_bytes(result.model_bytes)
    cost = f"{len(result.model_bytes) / 1000:.0f} KB, in {time.monotonic() - started:.0f} s"
    print_blocks(f"2. Trained a model ({cost}) on the days before those that follow.")
    return str(path)


def _write_config(path: Path, scenario: Scenario, model_name: str, broker_url: str, standard: str) -> Config:
    """Write and load the agent's configuration. It has none of the user's servers."""
    settings = {
        "name": "demo",
        "state": "state",
        "model": model_name,
        "timezone": getattr(scenario.zone, "key", None) or f"{datetime.now(scenario.zone):%z}",
        "grace": GRACE_SECONDS,
        "broker": {"url": broker_url},
        "web": {"listen": _choose_page_address()},
        "answers": {"standard": standard},
        "sensors": {
            name: {"latitude": latitude, "longitude": longitude}
            for name, (latitude, longitude) in scenario.coordinates.items()
        },
    }
    path.write_text(tomli_w.dumps(settings), encoding="utf-8")
    return load_config(path)


def _choose_page_address() -> str:
    """Return the default address, or a free loopback port if that is in use."""
    with suppress(OSError), socket.create_server((LOOPBACK, int(DEFAULT_LISTEN.rpartition(":")[2]))):
        return DEFAULT_LISTEN
    with socket.create_server((LOOPBACK, 0)) as probe:
        return f"{LOOPBACK}:{probe.getsockname()[1]}"


def _import_history(scenario: Scenario, config: Config) -> None:
    """Store the last 30 days of training hours and outlooks. The agent is never scored on them."""
    start = max(scenario.table.start, scenario.replay_start - 30 * DAY)
    history = scenario.table.slice_hours(start, scenario.replay_start)
    with lock_directory(config.state), open_writer(config.state) as state:
        state.set_utc_offset(history.utc_offset, "the demo")
        rescreen_hours(state, config, state.hours.merge_raw(history, overwrite=False))
        for outlook in scenario.outlooks:  # the starter learns the site's response to the weather from them
            if start <= outlook.issued < scenario.replay_start:
                state.outlooks.add_outlook(outlook.issued, encode_outlook(outlook))
        state.commit()


def _run_agent(
    scenario: Scenario, config: Config, config_file: Path, stop: threading.Event, seconds: float
) -> None:
    log_file = config_file.with_name("log")
    with BlockingMqttClient(config.broker) as client:
        client.subscribe(Topics(config.prefix).format_online_topic("+"))
        with run_agent_process(config_file, log_file) as agent:

            def should_continue() -> bool:
                if agent.poll() is not None:
                    raise UserError(f"The agent stopped:\n{log_file.read_text()[-2000:]}")
                return not stop.is_set()

            if _wait_until_online(client, should_continue):
                print_blocks(f"3. Started an MQTT broker ({config.broker.url}) and the agent.")
                _replay_scenario(scenario, config, client, should_continue, seconds)


def _wait_until_online(client: BlockingMqttClient, should_continue: Callable[[], bool]) -> bool:
    """Return True once the agent is online, or False if the demo is stopped first."""
    deadline = time.monotonic() + AGENT_TIMEOUT
    while should_continue():
        if any(message.payload == b"true" for message in client.iter_messages(0.1)):
            return True
        if time.monotonic() > deadline:
            raise UserError(
                f"The agent did not connect within {AGENT_TIMEOUT:.0f} s. Try on a less busy machine."
            )
    return False


def _replay_scenario(
    scenario: Scenario,
    config: Config,
    client: BlockingMqttClient,
    should_continue: Callable[[], bool],
    seconds: float,
) -> None:
    """Replay at high speed up to the current hour, and in real time after it."""
    table = scenario.table.slice_hours(scenario.replay_start, scenario.table.end)
    pending = deque(replay.iter_messages(table, scenario.outlooks, config.prefix))
    live_from = min(scenario.current_hour, table.end - HOUR)
    speed = (live_from - scenario.replay_start) / min(REPLAY_SECONDS, 0.7 * seconds)
    console, page_url, started = create_console(), f"http://{config.web.listen}/", time.monotonic()
    is_interactive = console.is_terminal and sys.stdin.isatty()
    prompt = "Press Enter to open it, or Ctrl-C to stop." if is_interactive else "Ctrl-C stops the demo."
    with _open_display() as draw_frame:
        while should_continue():
            elapsed = time.monotonic() - started
            replay_time = min(scenario.replay_start + speed * elapsed, time.time())
            while pending and pending[0].hour <= replay_time:
                replay.publish_message(client, pending.popleft())
            is_live = replay_time >= live_from
            if elapsed >= seconds:
                footer = f"Without --seconds the demo goes on, and so does the agent's page at {page_url}"
            elif is_live:
                footer = f"The agent's page is at {page_url}\n{prompt}"
            else:
                footer = f"Catching up with now. Watch at {page_url}"
            with open_reader(config.state) as state:
                frame = display.render_frame(state, scenario, config.answers, console, footer)
            is_last = elapsed >= seconds + (0 if frame else AGENT_TIMEOUT)
            if frame:
                draw_frame(frame, is_last, is_live)
            if is_last:
                return
            if select.select([sys.stdin] if is_interactive else [], [], [], FRAME_SECONDS)[0]:
                is_interactive = bool(sys.stdin.readline())  # False at the end of input
                if is_interactive:
                    threading.Thread(target=click.launch, args=(page_url,), daemon=True).start()


@contextmanager
def _open_display() -> Iterator[Callable[[Group, bool, bool], None]]:
    """Yield `draw_frame(frame, is_last, is_live)`, which redraws a terminal and rate-limits a pipe."""
    console, next_print_time = create_console(), 0.0
    with Live(console=console, auto_refresh=False, vertical_overflow="crop") as live:

        def draw_frame(frame: Group, is_last: bool, is_live: bool) -> None:
            nonlocal next_print_time
            if console.is_terminal and not console.is_dumb_terminal:
                live.update(frame, refresh=True)
            elif is_last or time.monotonic() >= next_print_time:
                console.print(frame)
                next_print_time = time.monotonic() + (HOUR if is_live else PIPED_FRAME_SECONDS)

        yield draw_frame


@contextmanager
def _handle_stop_signals(handler: Callable[..., object]) -> Iterator[None]:
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    previous_handlers = {number: signal.signal(number, handler) for number in stop_signals}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
