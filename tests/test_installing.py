"""What each kind of installation brings, and a device that only answers, in an environment of its own."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import gpu_stubs
import pytest
from cameras import NetworkCamera, camera_app, until
from packaging.requirements import Requirement
from pictures import TINY_FLAGS, desks, png, stream, write_folder
from PIL import Image
from video_files import write_video
from web import served

from onlearn.runtime.cli.installation import LEFT_OUT
from onlearn.runtime.client.local_daemon import LocalDaemon

ROOT = Path(__file__).parent.parent
MOST_BYTES = 500e6


def complete(platform, machine):
    lines = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    where = {"sys_platform": platform, "platform_machine": machine}
    return lower_bounds(
        each for each in map(Requirement, lines) if not each.marker or each.marker.evaluate(where)
    )


def lower_bounds(requirements):
    return {
        each.name: [bound.version for bound in each.specifier if bound.operator == ">="]
        for each in requirements
    }


def test_the_small_installation_is_the_complete_one_less_what_the_commands_ask_for():
    lines = (ROOT / "requirements-answering.txt").read_text().splitlines()
    small = lower_bounds(Requirement(line) for line in lines if line and not line.startswith("#"))
    assert small == {name: low for name, low in complete("linux", "aarch64").items() if name not in LEFT_OUT}
    assert set(LEFT_OUT) <= complete("linux", "aarch64").keys()


@pytest.mark.parametrize(
    ("platform", "machine", "expected"),
    [
        ("linux", "x86_64", "onnxruntime-gpu"),
        ("linux", "aarch64", "onnxruntime"),
        ("darwin", "arm64", "onnxruntime"),
        ("win32", "AMD64", "onnxruntime"),
    ],
)
def test_each_platform_gets_one_onnxruntime(platform, machine, expected):
    assert [name for name in complete(platform, machine) if name.startswith("onnxruntime")] == [expected]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answering")
    # A build writes into its source.
    source = shutil.copytree(
        ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
    )
    command = ["make", "answering", f"VENV={folder / 'venv'}", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, cwd=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    yield folder / "venv"
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """A daemon of the complete installation, which names and finds red and blue."""
    folder = tmp_path_factory.mktemp("teacher")
    with LocalDaemon(folder / "state", folder / "log", *TINY_FLAGS) as daemon:
        list(daemon.client.learn_many(stream(["red", "blue"], 30)))
        for image, boxes in desks(["red", "blue"], 6):
            daemon.client.learn(image, boxes=boxes, complete=True)
        daemon.client.flush()
        yield daemon


@pytest.fixture
def on_the_device(environment, teacher, tmp_path, monkeypatch):
    """Each Python that the test starts is the small installation's, in an empty folder."""
    monkeypatch.setattr(sys, "executable", str(environment / "bin/python"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # what it compiles counts in its size
    monkeypatch.setenv("ONLEARN_LEARN", teacher.learn)
    monkeypatch.setenv("ONLEARN_PREDICT", teacher.predict)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("ONLEARN_DATASETS", str(tmp_path / "datasets"))


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("on_the_device")
class TestADeviceThatOnlyAnswers:
    red = stream(["red"], 1, seed=1)[0][0]
    desk, boxes = next(desks(["red", "blue"], 1, seed=1))

    def test_it_serves_over_http_even_past_a_snapshot_that_was_cut_short(self, onlearn, teacher, tmp_path):
        onlearn("backup", teacher.state, "-o", "copy")
        newest = max(Path("copy/snapshots").glob("[0-9]" * 6 + ".onnx"))
        newest.with_stem(f"{int(newest.stem) + 1:06}").write_bytes(newest.read_bytes()[:1000])
        with served("copy", tmp_path / "log") as api:
            answer = api.post("predict", png(self.red)).json()
            found = api.post("find", png(self.desk), min_confidence=0.01).json()
            assert api.request("GET", "/metrics").ok
        assert answer["snapshot"] == int(newest.stem) and answer["top"][0]["label"] == "red"
        assert found["objects"]

    def test_it_does_not_complain_of_a_gpu_that_it_has_no_provider_for(self, onlearn, tmp_path):
        report = json.loads(onlearn("check", "--json", env=gpu_stubs.broken_driver(tmp_path)).stdout)
        assert report["ok"] and list(report["devices"]) == ["cpu"]

    def test_files_give_the_answers_of_the_daemon(self, onlearn, teacher):
        Path("red.png").write_bytes(png(self.red))
        Path("desk.png").write_bytes(png(self.desk))
        Image.fromarray(self.red).save("red.heic")
        write_video(Path("red.mp4"), [self.red] * 5)
        onlearn("export", teacher.state, "-o", "model.onnx")
        boxes = []
        for where in [], ["--snapshot", teacher.state], ["--snapshot", "model.onnx"]:
            answers = json.loads(
                onlearn("predict", "red.png", "red.heic", "red.mp4", "--json", *where).stdout
            )
            assert [answer["top"][0]["label"] for answer in answers] == ["red"] * 3
            [found] = json.loads(onlearn("find", "desk.png", "--draw=drawn", "--json", *where).stdout)
            boxes.append(sorted((each["label"], each["box"]) for each in found["objects"]))
        assert boxes[0] and boxes[0] == boxes[1] == boxes[2]

    def test_it_scores_probes_images_and_boxes(self, onlearn, teacher):
        write_folder(Path("images"), stream(["red", "blue"], 5, seed=1))
        Path("boxes").mkdir()
        Path("boxes/classes.txt").write_text("red\nblue")
        Path("boxes/0.png").write_bytes(png(self.desk))
        Path("boxes/0.txt").write_text(
            "".join(
                f"{number} {(x + width / 2) / 240} {(y + height / 2) / 180} {width / 240} {height / 180}\n"
                for number, (x, y, width, height) in enumerate(each["box"] for each in self.boxes)
            )
        )
        for data, key in ([], "accuracy"), (["--data=images"], "accuracy"), (["--data=boxes"], "ap50"):
            assert json.loads(onlearn("eval", teacher.state, "--json", *data).stdout)[key] > 0
        onlearn("report", teacher.state)
        assert "blue" in Path("report.html").read_text()

    def test_the_camera_app_asks_a_daemon_elsewhere(self, teacher, tmp_path):
        daemon = "--learn", teacher.learn, "--predict", teacher.predict
        with NetworkCamera([self.red]) as camera, camera_app(camera.url, tmp_path, *daemon) as app:
            assert app.http("")[0] == 200
            until(lambda: '"red"' in json.dumps(app.live()["prediction"]))

    def test_it_teaches_and_corrects_a_daemon_elsewhere(self, onlearn, teacher):
        onlearn("questions", "add", "gate")
        write_folder(Path("images"), stream(["green", "yellow"], 5))
        assert json.loads(onlearn("replay", "images", "--question=gate", "--json").stdout)["sent"] == 10
        onlearn("classes", "rename", "green", "open", "--question=gate")
        for command in "status", "classes", "samples":
            assert "open" in onlearn(command, "--question=gate").stdout
        onlearn("snapshots")
        onlearn("keys", "add", "keys", "laptop")
        Path("red.png").write_bytes(png(self.red))
        code = (
            "from pathlib import Path; from onlearn.runtime import Client\n"
            f"with Client({teacher.learn!r}, {teacher.predict!r}) as client:\n"
            "    print(client.predict(Path('red.png').read_bytes()).top)"
        )
        assert "red" in subprocess.check_output([sys.executable, "-c", code], text=True)

    def test_it_checks_itself(self, onlearn):
        assert "onnxruntime" in onlearn("check").stdout

    @pytest.mark.parametrize(
        "command",
        [
            "run state",
            "camera film.mp4 --state state",
            "demo",
            "rebuild state",
            "bench images",
            "fetch -o weights",
            "replay mnist",
        ],
    )
    def test_what_needs_more_says_so_and_makes_nothing(self, onlearn, tmp_path, command):
        [line] = onlearn(*command.split(), status=1, env={"TMPDIR": str(tmp_path)}).stderr.splitlines()
        assert "needs torch" in line and "pip install ." in line
        assert not any(tmp_path.iterdir())

    def test_it_is_small_with_all_that_its_use_has_compiled(self, environment):
        assert "--memory" in subprocess.check_output(
            [environment / "bin/onlearn", "run", "--help"], text=True
        )
        installed = [path.name.lower() for path in environment.glob("lib/*/site-packages/*.dist-info")]
        assert not [
            name for name in installed if name.startswith(("torch", "nvidia", "cuda")) or "gpu" in name
        ]
        size = sum(path.lstat().st_blocks * 512 for path in environment.rglob("*"))
        print(f"{size / 1e6:.0f} MB")
        assert size < MOST_BYTES
