import pytest
from pictures import TINY_FLAGS, stream, tiny

from onlearn.runtime.client.local_daemon import LocalDaemon
from onlearn.trainer import Learner
from onlearn.trainer.memory.confounding import confounding


def test_a_long_list_names_the_domains_that_most_classes_have():
    taught = {"bolt": ["a"], "nut": [*"abcdef"], "washer": [*"abcf"]}
    assert confounding(taught) == {
        "bolt": "'bolt' has been taught only in 'a': teach it in 'b', 'c', 'f' and 2 more too",
        "washer": "'washer' has been taught only in 'a', 'b', 'c' and 1 more: teach it in 'd' and 'e' too",
    }


def test_the_log_and_status_say_what_to_teach_until_it_is_taught(onlearn, tmp_path):
    sentence = "'red' has been taught only in 'line 2': teach it in 'line {1}' too"
    with LocalDaemon(tmp_path / "state", tmp_path / "log", *TINY_FLAGS) as daemon:
        client, sockets = daemon.client, ("--learn", daemon.learn, "--predict", daemon.predict)
        list(client.learn_many(stream(["green"], 6, domains=("line {1}", "line 2")) + stream(["blue"], 6)))
        list(client.learn_many(stream(["red"], 6, domains=("line 2",))))
        client.flush()
        rows = client.status()["classes"]
        assert [rows[label]["confounding"] for label in ("green", "blue", "red")] == [None, None, sentence]
        assert sentence in onlearn("status", *sockets).stdout

        list(client.learn_many(stream(["red"], 3, seed=1, domains=("line {1}",))))
        client.flush()
        assert "warning" not in onlearn("status", *sockets).stdout
    assert daemon.log_path.read_text().count(sentence) == 1


@pytest.mark.parametrize(
    ("tags_of_red", "confounded"),
    [
        (["a"] * 3 + ["b"] * 3, []),
        (["a"] * 6 + ["b"], ["red"]),
        (["a"] * 3 + ["b"] * 3 + ["B"], []),
        (["a"] * 3 + [None] * 3, []),
        ([*"cdefgh"], []),
    ],
    ids=["both", "one image", "a mistyped tag", "partly untagged", "a tag an image"],
)
def test_a_stray_tag_neither_raises_the_warning_nor_clears_it(tags_of_red, confounded):
    with Learner(tiny(train_blocks=0)) as learner:
        for sample in stream(["green"], 6, domains=("a", "b")):
            learner.learn(*sample)
        for (image, label, _), tag in zip(stream(["red"], len(tags_of_red)), tags_of_red, strict=True):
            learner.learn(image, label, tag)
        learner.flush()
        assert [
            label for label, row in learner.status()["classes"].items() if row["confounding"]
        ] == confounded


def test_a_domain_that_was_deleted_from_a_full_memory_is_lacking_again(tmp_path):
    with LocalDaemon(tmp_path / "state", tmp_path / "log", *TINY_FLAGS, "--memory=8", "--probes=0") as daemon:
        client = daemon.client
        list(client.learn_many(stream(["red", "green"], 16, domains=("a", "b"))))
        client.flush()
        assert not client.status()["classes"]["green"]["confounding"]
        client.delete_samples(ids=[s["id"] for s in client.samples(label="green") if s["domain"] == "b"])
        assert "only in 'a'" in client.status()["classes"]["green"]["confounding"]
