"""JSON schemas for replies: checking one, making it strict, and validating a reply against it."""

import json
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from featurestore.errors import FeaturestoreError, first_line

Schema = dict[str, Any]


def checked(schema: Any) -> Schema:
    """Return a user's schema with the defaults for its outer object. This form is part of a request's cache key."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise FeaturestoreError(f"The reply schema is not valid ({first_line(error)}); mend it.") from None
    if not isinstance(schema, dict) or not schema.get("properties"):
        raise FeaturestoreError("A reply schema describes an object; give it `properties`.")
    return {"type": "object", "required": list(schema["properties"]), "additionalProperties": False} | schema


def strict_form(schema: Schema) -> Schema | None:
    """Return the schema with every object, at any depth, closed and all of its properties required.

    Returns None if some object has free-form keys, which strict mode cannot express.
    """
    strict = deepcopy(schema)
    for part in _subschemas(strict):
        declared = part.get("type", [])
        if "properties" not in part and "object" not in (declared if isinstance(declared, list) else [declared]):
            continue
        if part.get("additionalProperties", "properties" not in part) or part.get("patternProperties"):
            return None
        part.setdefault("type", "object")
        part.update(required=list(part.get("properties", {})), additionalProperties=False)
    return strict


def _subschemas(schema: Any) -> Iterator[Schema]:
    from referencing.jsonschema import DRAFT202012

    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from _subschemas(inner)


def validator(schema: Schema) -> Callable[[str], bool]:
    """Return a function that says whether a text is JSON that follows the schema."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    compiled = Draft202012Validator(schema, registry=Registry())  # An empty registry fetches no $ref.

    def conforms(text: str) -> bool:
        try:
            return bool(compiled.is_valid(json.loads(text)))
        except Exception:  # The text is not JSON, or a reference leads nowhere.
            return False

    return conforms
