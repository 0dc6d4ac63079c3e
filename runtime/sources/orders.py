"""The order in which a data set arrives."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from onlearn.runtime.sources.item import Item
from onlearn.trainer.errors import SettingsError

# i-Blurry-50-10 (Koh, Kim, Ha and Choi, ICLR 2022)
BLURRY_TASKS = 5
DISJOINT_SHARE = 0.5
STRAYING_SHARE = 0.1


class Order(StrEnum):
    CLASS = "class"
    DOMAIN = "domain"
    BLURRY = "blurry"
    SHUFFLE = "shuffle"
    FILE = "file"


def arrange(items: Sequence[Item], order: Order, classes_per_task: int | None, seed: int) -> list[Item]:
    """Task after task, each shuffled within itself. `file` keeps the source's order, as for video."""
    if classes_per_task and order not in (Order.CLASS, Order.BLURRY):
        raise SettingsError(f"--order {order} has no tasks of classes: leave out --classes-per-task")
    if order == Order.FILE:
        return list(items)
    rng = np.random.default_rng(seed)
    labels = sorted({item.label for item in items}, key=_numbers_by_value)
    if order == Order.CLASS:
        home = {label: index // (classes_per_task or 1) for index, label in enumerate(labels)}
        task_of = [home[item.label] for item in items]
    elif order == Order.DOMAIN:
        turn = {domain: index for index, domain in enumerate(dict.fromkeys(item.domain for item in items))}
        task_of = [turn[item.domain] for item in items]
    elif order == Order.BLURRY:
        tasks = -(-len(labels) // classes_per_task) if classes_per_task else BLURRY_TASKS
        task_of = _blurry(items, labels, tasks, rng)
    else:
        task_of = [0] * len(items)
    return [items[index] for index in sorted(rng.permutation(len(items)), key=task_of.__getitem__)]


def _blurry(items: Sequence[Item], labels: list[str], tasks: int, rng: np.random.Generator) -> list[int]:
    """Half of the classes lie wholly in one task. A tenth of each other class is dealt out to all tasks."""
    shuffled = [labels[index] for index in rng.permutation(len(labels))]
    home = {label: index % tasks for index, label in enumerate(shuffled)}
    members = defaultdict(list)
    for index, item in enumerate(items):
        members[item.label].append(index)
    strays: list[int] = []
    for label in shuffled[round(DISJOINT_SHARE * len(labels)) :]:
        strays += rng.permutation(members[label])[: round(STRAYING_SHARE * len(members[label]))].tolist()
    task_of = [home[item.label] for item in items]
    for turn, index in enumerate(rng.permutation(strays)):
        task_of[index] = turn % tasks
    return task_of


def _numbers_by_value(label: str) -> tuple[int, str]:
    return (int(label), label) if label.isdecimal() else (-1, label)
