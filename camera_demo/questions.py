"""The daemon's side of a question that regions name."""

from onlearn.runtime import Client, DaemonError


def exists(client: Client, question: str) -> bool:
    return any(row["name"] == question for row in client.questions())


def make_if_new(client: Client, question: str, finds: bool) -> None:
    """A first `learn` would give it the daemon's preset, and a region that is answered is a fixed view."""
    if not exists(client, question):
        try:
            client.add_question(question, "object" if finds else "scene")
        except DaemonError as error:
            if error.code != "bad_request" or not exists(client, question):  # or another page was first
                raise
