"""Time `hazecast publish --now` until a 1 MB model serves, and how long ingest stalls meanwhile.

python benchmarks/update.py [--rounds 5] [--sensors 50]

A real agent and Mosquitto run on this machine. Probe messages are interleaved with the readings, and their
delay from the sender to the agent's thread is the stall. CPU time is the command's and the agent's, with
their child processes.
"""

import argparse
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parents[1]))

from hazecast_edge.agent import supervisor
from hazecast_edge.config.loader import load_config
from hazecast_edge.data.times import DAY
from hazecast_edge.inference.model_file import read_model_bytes
from hazecast_edge.service import Service
from hazecast_edge.storage import state
from hazecast_edge.storage.rescreening import rescreen_hours
from hazecast_edge.updates.manifest import compute_sha256
from hazecast_trainer.demo.simulation import simulate_site
from hazecast_trainer.fleet.keys import generate_key_pair
from tests.support.agents import connect_mqtt, send_reading
from tests.support.servers import Mosquitto, wait_until

MODEL_BYTES = 1_000_000
RATE = 100  # readings a second, and as many probes
HISTORY_DAYS = 45


def build_large_model(seed):
    """Return the starter, padded to MODEL_BYTES with a random description."""
    model = onnx.load_from_string(read_model_bytes("starter"))
    model.doc_string = np.random.default_rng(seed).bytes((MODEL_BYTES - model.ByteSize()) // 2).hex()
    return model.SerializeToString()


def run_agent(config, events):
    events.cancel_join_thread()  # otherwise this process outlives an interrupted run

    class Probe(Service):
        def get_subscriptions(self):
            return {"probe": self.record_probe}

        def record_probe(self, _topic, sent):
            events.put((float(sent), time.monotonic(), sum(os.times()[:4])))

    supervisor.SERVICES += (lambda host, _: Probe(host),)
    supervisor.run_supervised(lambda: config)


def store_history(config, sensors):
    table = simulate_site(HISTORY_DAYS, sensors, start=int(time.time()) - (HISTORY_DAYS + 1) * DAY).table
    config.state.mkdir()
    with state.open_writer(config.state) as database:
        database.set_utc_offset(0, "the simulation")
        rescreen_hours(database, config, database.hours.merge_raw(table, overwrite=False))
        database.commit()
    return table.sensors


def publish_readings(url, sensors, stop_event):
    with connect_mqtt(url) as client:
        for sensor in itertools.islice(itertools.cycle(sensors), 600 * RATE):
            if stop_event.wait(1 / RATE):
                return
            send_reading(client, sensor, None, pm25=12.5)
            client.publish("probe", str(time.monotonic()))


def get_serving_sha256(config):
    with state.open_reader(config.state) as database:
        return database.values.model_sha256


def time_update(config, key, model, options):
    """Publish `model`, and return (start time, time of the agent's commit, the command's CPU seconds)."""
    (file := key.with_name("model.onnx")).write_bytes(model)
    command = [sys.executable, "-m", "hazecast_trainer", "publish", file, "--key", key, *options]
    started, cpu_before, sha256 = time.monotonic(), sum(os.times()[2:4]), compute_sha256(model)
    subprocess.run([*command, "--broker", config.broker.url], check=True, stdout=subprocess.DEVNULL)
    wait_until(lambda: get_serving_sha256(config) == sha256, "the update")
    return started, time.monotonic(), sum(os.times()[2:4]) - cpu_before


def time_idle_period(seconds):
    started = time.monotonic()
    time.sleep(seconds)
    return started, time.monotonic(), 0


def measure_updates(directory, url, rounds, sensors):
    key, public = generate_key_pair(directory / "keys")
    config = load_config(
        state=directory / "state",
        broker__url=url,
        timezone="UTC",
        updates__trust=(public,),
        web__listen="off",
    )
    names, stop_event = store_history(config, sensors), threading.Event()
    context = multiprocessing.get_context("spawn")
    agent = context.Process(target=run_agent, args=(config, events := context.Queue()))
    publisher = threading.Thread(target=publish_readings, args=(url, names, stop_event))
    spans = {"publish --now": [], "publish": [], "no update": []}
    agent.start()
    publisher.start()
    try:
        events.get(timeout=60)
        time_idle_period(2)
        for number in range(rounds):
            spans["publish --now"].append(time_update(config, key, build_large_model(2 * number), ["--now"]))
            spans["publish"].append(time_update(config, key, build_large_model(2 * number + 1), []))
            spans["no update"].append(time_idle_period(2))
        return spans, [events.get() for _ in range(events.qsize())]
    finally:
        stop_event.set()
        publisher.join()
        agent.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sensors", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Mosquitto(Path(directory) / "broker") as broker:
        os.environ["XDG_STATE_HOME"] = directory
        spans, probes = measure_updates(Path(directory), broker.url, options.rounds, options.sensors)
    print(f"{len(build_large_model(0)):,} bytes, {options.sensors} sensors, {options.rounds} rounds")
    print(f"{'':14}{'median s':>10}{'slowest s':>11}{'CPU s':>7}{'delay p99 ms':>14}{'longest ms':>12}")
    sent, arrived, agent_cpu = np.array(probes).T
    for name, intervals in spans.items():
        starts, ends, command_cpu = np.array(intervals).T
        cpu = command_cpu + np.interp(ends, arrived, agent_cpu) - np.interp(starts, arrived, agent_cpu)
        delays = 1000 * (arrived - sent)[((starts <= sent[:, None]) & (sent[:, None] <= ends)).any(axis=1)]
        times = f"{np.median(ends - starts):10.2f}{max(ends - starts):11.2f}{np.median(cpu):7.2f}"
        print(f"{name:14}{times}{np.percentile(delays, 99):14.1f}{max(delays):12.1f}")


if __name__ == "__main__":
    main()
