"""From a pydantic model to the structural schema that a CRD needs."""

from pydantic import BaseModel

from bke_operator.api.base import Object

# Titles are noise, and defaults stay out because the API server would write them into users'
# objects, where a later release could no longer change them.
_KEPT = (
    *("type", "description", "required", "enum", "pattern", "x-kubernetes-int-or-string"),
    "x-kubernetes-preserve-unknown-fields",
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "maxProperties"),
)


def structural_schema(model: type[BaseModel]) -> Object:
    source = model.model_json_schema()
    schema = _convert(source, source["$defs"])
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},  # the API server knows these three, and describes them
    }
    return schema


def _convert(source: Object, definitions: Object) -> Object:
    source = _resolve(source, definitions)
    schema = {keyword: source[keyword] for keyword in _KEPT if keyword in source}
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if "items" in source:
        schema["items"] = _convert(source["items"], definitions)
    if "properties" in source:
        fields = source["properties"].items()
        schema["properties"] = {name: _convert(field, definitions) for name, field in fields}
    others = source.get("additionalProperties")
    if others is True:
        schema["x-kubernetes-preserve-unknown-fields"] = True
    elif others:
        schema["additionalProperties"] = _convert(others, definitions)
    return schema


def _resolve(source: Object, definitions: Object) -> Object:
    """Return a schema with its reference or its union with null resolved.

    A structural schema has neither references nor unions. The field's own words win.
    """
    own = {keyword: source[keyword] for keyword in source.keys() - {"$ref", "anyOf"}}
    if "anyOf" in source:
        (only,) = (option for option in source["anyOf"] if option.get("type") != "null")
        return _resolve(only, definitions) | own
    if "$ref" in source:
        return _resolve(definitions[source["$ref"].rpartition("/")[2]], definitions) | own
    return source
