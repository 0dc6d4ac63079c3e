"""The shelf's site, with an app that publishes it to a broker."""

import json

import tomlkit
from cameras import until
from pictures import stream
from shelves import TILES, app_in

LEFT, RIGHT = [0, 0, 64, 64], [64, 0, 64, 64]


def teach_tiles(client, question, **labels):
    lessons = [(image, labels[colour], domain) for image, colour, domain in stream(list(labels), 12)]
    list(client.learn_many(lessons, question=question))
    for colour, label in labels.items():
        client.learn(TILES[colour], label, keep=True, question=question)
    client.flush(question=question)


def region(name, box=LEFT, question="colour", **keys):
    return {"name": name, "box": box, "question": question, "hold": 0.2, **keys}


def write_site(folder, *cameras):
    """Each camera is its name, its `NetworkCamera` and its regions."""
    tables = [{"name": name, "source": one.url, "regions": regions} for name, one, regions in cameras]
    (partial := folder / "site.partial").write_text(tomlkit.dumps({"cameras": tables}))
    partial.replace(folder / "site.toml")


def site_app(folder, daemon, *flags):
    return app_in(folder, daemon, f"--site={folder / 'site.toml'}", "--fps=20", *flags)


def logged(app, words):
    until(lambda: words in app.log_path.read_text())


def devices(retained):
    """The discovery messages among these, by the device's name."""
    found = [
        json.loads(data) for topic, data in retained.items() if topic.startswith("homeassistant/device/")
    ]
    return {config["device"]["name"]: config for config in found}


def entity_names(broker, camera):
    components = devices(broker.retained()).get(camera, {}).get("components", {})
    return {component.get("name") for component in components.values()}
