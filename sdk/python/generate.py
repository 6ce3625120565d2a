"""Writes the client's types from the OpenAPI file: generate.py OPENAPI OUTPUT."""

import copy
import json
import keyword
import subprocess
import sys
from pathlib import Path
from typing import Any

FLAGS = """
    --input-file-type openapi --output-model-type typing.TypedDict --target-python-version 3.11
    --use-generic-container-types --use-standard-collections --use-union-operator --no-use-closed-typed-dict
    --use-schema-description --use-field-description --disable-future-imports --formatters ruff-check ruff-format
"""

# These fields of requests are plain strings in the OpenAPI file.
AMOUNTS = {"amount", "grant", "paid", "usage", "value"}
TIMES = {"at", "expires_at", "from", "to"}


def python_values(schema: dict[str, Any]) -> None:
    """Let a request's amounts, times and durations be Python's own types, as well as strings."""
    for name, field in schema.get("properties", {}).items():
        if "string" not in field.get("type", ()):
            continue
        if field.get("format") == "date-time":
            types = ["datetime.datetime"]
        elif field.get("pattern", "").endswith("s$"):
            types = ["datetime.timedelta"]
        elif name in TIMES:
            types = ["datetime.datetime", "datetime.date"]
        elif name in AMOUNTS:
            types = ["decimal.Decimal"]
        else:
            continue
        choices = [{"type": field["type"]}, *({"type": "string", "customTypePath": path} for path in types)]
        schema["properties"][name] = {"anyOf": choices, "description": field.get("description", "")}


def keyword_arguments(schema: dict[str, Any]) -> None:
    """Rename a request's fields that cannot be keyword arguments, as `from` to `from_`."""
    fields = schema.get("properties", {})
    schema["properties"] = {name + "_" * keyword.iskeyword(name): field for name, field in fields.items()}


def described(parameter: dict[str, Any]) -> dict[str, Any]:
    return {**parameter["schema"], "description": parameter.get("description", "")}


def main(source: str, output: str) -> None:
    document = json.loads(Path(source).read_text())
    schemas = document["components"]["schemas"]
    # Tenant is an answer too, and answers hold only strings.
    schemas["TenantChange"] = copy.deepcopy(schemas["Tenant"])
    python_values(schemas["Event"])
    for path, methods in document["paths"].items():
        for operation in methods.values() if path.startswith("/v1/") else ():
            if "requestBody" in operation:
                name = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                name = "TenantChange" if name == "Tenant" else name
            else:
                # A route with no body gets one type for the parameters of its path and its query.
                name, parameters = operation["operationId"].replace("_", "") + "Parameters", operation["parameters"]
                schemas[name] = {
                    "type": "object",
                    "properties": {p["name"]: described(p) for p in parameters},
                    "required": [p["name"] for p in parameters if p.get("required")],
                }
            python_values(schemas[name])
            keyword_arguments(schemas[name])
    # OpenAPI has no way to describe the parameters `attributes.KEY`.
    schemas["EnforcerUsageParameters"]["properties"]["attributes"] = schemas["CheckRequest"]["properties"]["attributes"]
    header = "# Generated from the OpenAPI file by `make generate-sdks`. Do not edit."
    command = [sys.executable, "-W", "ignore::UserWarning", "-m", "datamodel_code_generator", *FLAGS.split()]
    command += ["--custom-file-header", header, "--output", output]
    subprocess.run(command, input=json.dumps(document), text=True, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
