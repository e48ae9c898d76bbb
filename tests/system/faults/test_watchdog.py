import os
import socket

from tests.support.agents import AgentProcess


def test_watchdog_notifications_are_sent_without_a_broker(tmp_path, mosquitto):
    """The test's own socket replaces systemd's."""
    mosquitto.stop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0hazecast-test-{os.getpid()}")
        systemd.settimeout(60)
        environment = os.environ | {
            "NOTIFY_SOCKET": f"@hazecast-test-{os.getpid()}",
            "WATCHDOG_USEC": "2000000",
        }
        agent = AgentProcess(tmp_path, "--broker", mosquitto.url, environment=environment).start(wait=False)
        try:
            for _ in range(2):
                assert systemd.recv(4096).split() == [b"READY=1", b"WATCHDOG=1"]
            agent.stop()
        finally:
            agent.kill()
