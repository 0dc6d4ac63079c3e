"""Parcels as the content of a Flower message."""

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from onlearn.runtime.fleet.node import Parcels
from onlearn.trainer.fleet.messages import BadMessage, Parcel


def as_records(parcels: Parcels) -> RecordDict:
    """Files go as arrays, which Flower sends in chunks."""
    content = RecordDict({"texts": ConfigRecord({question: p.text for question, p in parcels.items()})})
    for question, parcel in parcels.items():
        if parcel.files:
            arrays = {
                name: Array("uint8", (len(data),), "bytes", data) for name, data in parcel.files.items()
            }
            content[f"files {question}"] = ArrayRecord(arrays)
    return content


def as_parcels(content: RecordDict) -> Parcels:
    parcels = {}
    for question, text in content.config_records.get("texts", ConfigRecord()).items():
        if not isinstance(text, str):
            raise BadMessage("its report is not text")
        arrays = content.array_records.get(f"files {question}", ArrayRecord())
        parcels[question] = Parcel(text, {name: bytes(array.data) for name, array in arrays.items()})
    return parcels
