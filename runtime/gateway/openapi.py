"""The parts of /openapi.json that FastAPI cannot infer, since the routes read their own forms."""

from collections import defaultdict
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from onlearn.runtime.gateway.errors import STATUS

Schemas = dict[str, dict[str, Any]]
AS_JSON = "application/json"


def request(method: str, keys: Schemas, required: list[str]) -> dict[str, Any]:
    if method == "GET":
        return {"parameters": [_in_query(name, schema) for name, schema in keys.items()]}
    schema = {"type": "object", "properties": keys, "required": required}
    lists = {name: {"contentType": AS_JSON} for name, key in keys.items() if key["type"] == "array"}
    content: Schemas = {} if "image" in keys else {AS_JSON: {"schema": schema}}
    content["multipart/form-data"] = {"schema": schema, "encoding": lists}
    return {"requestBody": {"required": bool(required), "content": content}}


def _in_query(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    described = (
        {"content": {AS_JSON: {"schema": schema}}} if schema["type"] == "array" else {"schema": schema}
    )
    return {"name": name, "in": "query", **described}


def failures(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    codes = defaultdict(list)
    for code, status in STATUS.items():
        codes[status].append(code)
    return {status: {"model": model, "description": " or ".join(names)} for status, names in codes.items()}


def require_token(app: FastAPI, public: tuple[str, ...]) -> None:
    described = app.openapi()  # FastAPI keeps it
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path in described["paths"].keys() - set(public):
        for operation in described["paths"][path].values():
            operation["security"] = [{"token": []}]
