"""The daemon's side of a question that regions name."""

from onlearn.runtime import Client, DaemonError, OnlearnError


def exists(client: Client, question: str) -> bool:
    return any(row["name"] == question for row in client.questions())


def require(client: Client, question: str) -> None:
    """For a picture that it has answered in the past. A `learn` would make it anew."""
    if not exists(client, question):
        raise OnlearnError(f"the question {question!r} has been renamed or deleted in the daemon")


def make_if_new(client: Client, question: str, finds: bool) -> None:
    """A first `learn` would give it the daemon's preset, and a region that is answered is a fixed view."""
    if not exists(client, question):
        try:
            client.add_question(question, "object" if finds else "scene")
        except DaemonError as error:
            if error.code != "bad_request" or not exists(client, question):  # or another page was first
                raise
