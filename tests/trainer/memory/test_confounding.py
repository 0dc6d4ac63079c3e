from pictures import TINY_FLAGS, stream

from onlearn.runtime.client.local_daemon import LocalDaemon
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

        list(client.learn_many(stream(["red"], 2, seed=1, domains=("line {1}",))))
        client.flush()
        assert "warning" not in onlearn("status", *sockets).stdout
    assert daemon.log_path.read_text().count(sentence) == 1
