"""Runs in Home Assistant's own Python, with a folder and a broker's port as its arguments.

`hass` would also start some sixty default integrations, analytics among them.
"""

import asyncio
import sys
from pathlib import Path

from homeassistant import bootstrap, runner
from homeassistant.components.http import config as http_config
from homeassistant.components.network import util as network
from homeassistant.config_entries import ConfigEntry


async def main(folder, broker_port):
    hass = await bootstrap.async_setup_hass(runner.RuntimeConfig(str(folder), skip_pip=True))
    if not hass.config_entries.async_entries("mqtt"):
        entry = ConfigEntry(
            domain="mqtt",
            title="broker",
            data={"broker": "127.0.0.1", "port": broker_port, "protocol": "5"},
            version=2,
            minor_version=1,
            source="user",
            options={},
            unique_id=None,
            discovery_keys={},
            subentries_data=[],
        )
        await hass.config_entries.async_add(entry)
    user = await hass.auth.async_create_system_user("test", group_ids=["system-admin"])
    token = hass.auth.async_create_access_token(await hass.auth.async_create_refresh_token(user))
    hass.bus.async_listen_once("homeassistant_started", lambda _: (folder / "token").write_text(token))
    await hass.async_run()


bootstrap.DEFAULT_INTEGRATIONS.clear()
bootstrap.DEFAULT_INTEGRATIONS_RECOVERY_MODE.clear()
bootstrap.CRITICAL_INTEGRATIONS.clear()
# Loopback alone, also if its port is taken, and no look at the routes to other networks.
for defaults in http_config._DEFAULT_CONFIG, http_config._DEFAULT_CONFIG_LEGACY_PORT:
    defaults["server_host"] = ["127.0.0.1"]
network.async_get_source_ip = lambda _: "127.0.0.1"
asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
