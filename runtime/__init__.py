"""The daemon and its edges."""

from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.client.client import Client
from onlearn.trainer import OnlearnError, Prediction

__all__ = ["Client", "DaemonError", "OnlearnError", "Prediction"]
