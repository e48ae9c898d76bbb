"""Run by Home Assistant's own Python, with the arguments DIRECTORY HTTP_PORT MQTT_PORT.

`hass` would load the frontend and analytics too, so this starts only what the tests talk to.
"""

import asyncio
import signal
import sys
from pathlib import Path

from homeassistant import auth, bootstrap, config_entries, core, loader, setup
from homeassistant.components.network import util

COMPONENTS = (
    "homeassistant",
    "api",
    "websocket_api",
    "history",
    "sensor",
    "automation",
    "persistent_notification",
    "config",
)


async def start_core(directory, port):
    util.async_get_source_ip = lambda _target: "127.0.0.1"  # otherwise it probes for an external route
    (directory / "configuration.yaml").touch()
    settings = {"http": {"server_host": "127.0.0.1", "server_port": port}, "recorder": {"commit_interval": 0}}
    hass = core.HomeAssistant(str(directory))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, settings)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    bootstrap.recorder.async_initialize_recorder(hass)
    for component in COMPONENTS:
        assert await setup.async_setup_component(hass, component, settings), component
    await hass.async_start()
    if not (directory / "token").exists():  # the first start
        await hass.data["http"].async_promote_pending()  # otherwise it binds all interfaces after 5 minutes
    return hass


async def connect_broker(hass, port):
    if hass.config_entries.async_entries("mqtt"):  # after a restart
        assert await setup.async_setup_component(hass, "mqtt", {})
        return
    plain_tcp = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
    form_values = {"broker": "127.0.0.1", "port": port, "protocol": "5", "other_settings": plain_tcp}
    result = await hass.config_entries.flow.async_init("mqtt", context={"source": "broker"}, data=form_values)
    assert result["type"] == "create_entry", result


async def create_token(hass, group):
    user = await hass.auth.async_create_user(group, group_ids=[group])
    refresh_token = await hass.auth.async_create_refresh_token(user, "http://127.0.0.1/")
    return hass.auth.async_create_access_token(refresh_token)


async def main(directory, http_port, mqtt_port):
    hass = await start_core(directory, http_port)
    await connect_broker(hass, mqtt_port)
    (directory / "token").write_text(await create_token(hass, "system-admin"))  # the first user is the owner
    (directory / "user-token").write_text(await create_token(hass, "system-users"))
    (directory / "ready").touch()
    stop_event = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop_event.set)
    await stop_event.wait()
    await hass.async_stop()  # saves the registries


asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
