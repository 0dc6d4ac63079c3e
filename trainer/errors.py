"""The failures that a user can cure."""


class OnlearnError(Exception):
    """Its message is one sentence that names the cause and the cure."""


class SettingsError(OnlearnError):
    """A setting is invalid, or cannot change."""
