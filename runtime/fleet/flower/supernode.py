"""`onlearn fleet join`: a SuperNode beside a daemon."""

import logging
import tempfile
import threading
from pathlib import Path

from onlearn.runtime.client.local_daemon import free_endpoints
from onlearn.runtime.fleet.credentials import Credentials
from onlearn.runtime.fleet.flower.children import running
from onlearn.trainer.storage.durable import write_durably

log = logging.getLogger(__name__)

RETRY_SECONDS = 5
POLL_SECONDS = 0.2


def join(credentials: Credentials, learn: str, key: Path | None, stop: threading.Event) -> None:
    """A SuperNode ends when its server restarts or refuses it, so it is started again and again."""
    environment = {"ONLEARN_LEARN": learn, "ONLEARN_KEY": str(key.resolve()) if key else ""}
    with tempfile.TemporaryDirectory(prefix="onlearn-") as home:
        write_durably(certificate := Path(home, "server.pem"), credentials.certificate.encode())
        write_durably(node_key := Path(home, "node.key"), credentials.key.encode())
        log.info("joining the fleet at %s as %s", credentials.address, credentials.name)
        while not stop.is_set():
            arguments = [
                *("--superlink", credentials.address, "--root-certificates", certificate),
                *(
                    "--auth-supernode-private-key",
                    node_key,
                    "--port",
                    free_endpoints(1)[0].rpartition(":")[2],
                ),
            ]
            with running("node", Path(home), arguments, environment) as node:
                while node.poll() is None and not stop.wait(POLL_SECONDS):
                    pass
            if not stop.is_set():
                log.warning("the server has restarted or refuses this device, so it joins again")
                stop.wait(RETRY_SECONDS)
