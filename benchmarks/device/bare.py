"""A paho subscriber with the agent's protocol settings that only counts, through paho's usual loop.

bare.py BROKER_PORT MESSAGES
"""

import itertools
import os
import sys

from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties


def subscribe(port, on_message):
    client = Client(CallbackAPIVersion.VERSION2, f"peer{os.getpid()}", protocol=MQTTv5)
    properties = Properties(PacketTypes.CONNECT)
    properties.ReceiveMaximum, properties.SessionExpiryInterval = 65_535, 3600
    client.on_message = on_message
    client.on_subscribe = lambda *_: print("Listening to the broker", flush=True)
    client.connect("127.0.0.1", port, clean_start=False, properties=properties)
    client.subscribe("hazecast/readings/+", qos=1)
    client.loop_forever()


if __name__ == "__main__":
    counter, message_count = itertools.count(1), int(sys.argv[2])
    subscribe(int(sys.argv[1]), lambda *_: next(counter) == message_count and print("Done", flush=True))
