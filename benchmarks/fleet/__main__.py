"""usage: python -m onlearn.benchmarks.fleet SOURCE [--devices N] [--limit K] [--part PART] [--json]"""

import argparse
import json
import os
import sys
from typing import Any

from onlearn.runtime.sources.source import read_source
from onlearn.trainer import LearnerSettings, OnlearnError
from onlearn.trainer.settings import validated


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    train = read_source(arguments.source, "train", "train", arguments.limit)
    if arguments.part == "delay":
        from onlearn.benchmarks.fleet import delay

        return delay.measure(train, max(arguments.devices, 3))
    if arguments.part == "scale":
        from onlearn.benchmarks.fleet import scale

        return scale.measure(train, arguments.devices)
    from onlearn.benchmarks.fleet import accuracy

    given = {
        name: os.environ[key]
        for name in LearnerSettings.model_fields
        if (key := f"ONLEARN_{name.upper()}") in os.environ
    }
    settings = validated(LearnerSettings, {"probes": 0} | given)
    return accuracy.measure(
        train, read_source(arguments.source, "test", "test", arguments.tested), arguments.devices, settings
    )


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Measure a fleet whose devices are each taught some of a data set's classes.",
        epilog="The learners have the default settings, unless an ONLEARN_ variable gives one.",
    )
    parser.add_argument("source", help="a data set with a train and a test split")
    parser.add_argument("--devices", type=positive, default=5, metavar="N", help="5, unless given")
    parser.add_argument("--limit", type=positive, metavar="K", help="the first K training images of a class")
    parser.add_argument("--tested", type=positive, metavar="K", help="the first K test images of a class")
    parser.add_argument(
        "--part",
        choices=("accuracy", "delay", "scale"),
        default="accuracy",
        help="delay: real processes, at least three devices. scale: Flower's simulation",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON value")
    arguments = parser.parse_args()
    try:
        results = measure(arguments)
    except OnlearnError as error:
        sys.exit(f"onlearn: {error}")
    print(
        json.dumps(results)
        if arguments.json
        else "\n".join(f"{key}: {value}" for key, value in results.items())
    )


if __name__ == "__main__":
    main()
