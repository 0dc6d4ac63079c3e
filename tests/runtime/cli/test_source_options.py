import json

import pytest
from pictures import TINY_FLAGS, png, stream, write_folder

from onlearn.runtime.client.local_daemon import LocalDaemon, free_endpoints


@pytest.fixture
def table(tmp_path):
    for number, (image, *_) in enumerate(stream(["red", "green"], 2)):
        (tmp_path / f"{number}.png").write_bytes(png(image))
    rows = ["0.png,Ann,red,day,train", "1.png,Bo,red,night,train", "2.png,Bo,green,day,train"]
    rows += ["3.png,Ann,green,day,test", "gone.png,Bo,blue,day,train"]
    (tmp_path / "set.csv").write_text("\n".join(["photo,by,colour,domain,split", *rows]))
    return tmp_path / "set.csv"


def test_a_dry_run_needs_no_daemon(onlearn, table):
    learn, predict = free_endpoints(2)
    words = ["replay", table, "--dry-run", "--learn", learn, "--predict", predict]
    assert "'by' ('Ann'), 'colour' ('red')" in onlearn(*words, status=1).stderr
    result = json.loads(onlearn(*words, "--label-column=colour", "--json").stdout)
    assert "labels from column 'colour'" in result.pop("reading")
    assert result == {
        "images": 3,
        "classes": {"green": 1, "red": 2},
        "domains": {"day": 2, "night": 1},
        "unknowns": 0,
        "split": "train",
        "splits": {"test": 1, "train": 4},
        "skipped": [str(table.with_name("gone.png"))],
    }
    said = onlearn(*words, "--label-column=colour").stdout
    assert "Would teach 3 images, 2 classes (green, red), 2 domains (day, night), and skip 1." in said
    table.with_name("3.png").write_bytes(b"junk")
    assert "none of the images" in onlearn(*words, "--label-column=3", "--split=test", status=1).stderr


def test_eval_report_and_bench_take_the_same_options(onlearn, daemon, table, tmp_path):
    result = json.loads(
        onlearn("eval", daemon.state, "--data", table, "--label-column=colour", "--json").stdout
    )
    assert list(result["per_class"]) == ["green"]
    for words in (
        ["report", daemon.state, "-o", tmp_path / "r.html", "--data"],
        ["bench", "-o", tmp_path / "b"],
    ):
        assert "no column 'hue'" in onlearn(*words, table, "--label-column=hue", status=2).stderr


def test_an_export_teaches_another_daemon_its_names_and_roles(onlearn, tmp_path):
    names = {"red": "a/b", "green": "mug", "blue": "MUG", "yellow": "test"}

    def held(daemon):
        return sorted((s["label"], s["domain"] or "", s["use"]) for s in daemon.client.samples())

    def endpoints(daemon):
        return ["--learn", daemon.learn, "--predict", daemon.predict]

    with LocalDaemon(tmp_path / "one", tmp_path / "one.log", *TINY_FLAGS) as first:
        for number, (image, colour, domain) in enumerate(stream(names, 9, domains=[None, "a:b"])):
            first.client.learn(image, names[colour], domain, role="train" if number % 9 else "probe")
        first.client.flush()
        onlearn("samples", "export", "-o", tmp_path / "out", *endpoints(first))
        expected = held(first)
    on_probes, on_export = (
        json.loads(onlearn("eval", tmp_path / "one", "--json", *data).stdout)
        for data in ([], ["--data", tmp_path / "out"])
    )
    assert on_export["per_class"] == on_probes["per_class"] and on_export["untaught"] == []
    with LocalDaemon(tmp_path / "two", tmp_path / "two.log", *TINY_FLAGS) as second:
        for split in [], ["--split=test"]:
            onlearn("replay", tmp_path / "out", *split, *endpoints(second))
        assert held(second) == expected and len(expected) == 36


def test_examples_of_unknowns_go_out_with_an_export_and_come_back_as_such(onlearn, tmp_path):
    def held(daemon):
        status = daemon.client.status()
        return {label: row["seen"] for label, row in status["classes"].items()}, status["unknowns"]

    def run(daemon, *words):
        return onlearn(*words, "--learn", daemon.learn, "--predict", daemon.predict).stdout

    whole, unknowns, red = (tmp_path / name for name in ("whole", "unknowns", "red"))
    with LocalDaemon(tmp_path / "one", tmp_path / "one.log", *TINY_FLAGS) as first:
        for image, colour, _ in stream(["red", "green"], 4):
            first.client.learn(image, colour.replace("green", "unknown"), role="train")
        list(first.client.learn_many(stream(["yellow"], 3), unknown=True))
        first.client.flush()
        assert "Wrote 11 samples" in run(first, "samples", "export", "-o", whole)
        assert "Wrote 3 samples" in run(first, "samples", "export", "-o", unknowns, "--unknown")
        assert "Wrote 4 samples" in run(first, "samples", "export", "-o", red, "--class=red")
        expected = held(first)

    for words in [unknowns], [whole / "unknown"], [whole, "--unknown"], [red / "train/red", "--unknown"]:
        said = onlearn("replay", *words, "--dry-run").stdout
        assert f"Would send {4 if red in words[0].parents else 3} examples of unknowns." in said
    assert "no examples of unknowns" in onlearn("replay", red, "--unknown", "--dry-run", status=1).stderr
    assert "only examples" in onlearn("eval", tmp_path / "one", "--data", unknowns, status=1).stderr

    with LocalDaemon(tmp_path / "two", tmp_path / "two.log", *TINY_FLAGS) as second:
        assert "Learned 3 examples of unknowns." in run(second, "replay", unknowns)
        assert held(second) == ({}, 3)
        second.client.delete_samples(unknown=True)
        assert "Learned 8 samples and 3 examples of unknowns." in run(second, "replay", whole)
        assert held(second) == expected == ({"red": 4, "unknown": 4}, 3)


def test_each_row_of_the_trade_is_shown_once_with_its_setting(onlearn, daemon, tmp_path):
    strangers = [(image, "never taught", None) for image, *_ in stream(["yellow"], 5, seed=9)]
    test = write_folder(tmp_path, stream(["red", "green"], 5, seed=9) + strangers)
    trade = json.loads(onlearn("eval", daemon.state, "--data", test, "--json").stdout)["rejection"]["trade"]
    said = onlearn("eval", daemon.state, "--data", test).stdout
    rows = [line.rsplit(maxsplit=2) for line in said.partition("untaught, named")[2].splitlines()[1:-2]]
    assert len({tuple(errors) for _, *errors in rows}) == len(rows)
    shown = [name for names, *_ in rows for name in names.split(", ")]
    assert sorted(shown) == [*(str(row["setting"]) for row in trade), "as now"]
