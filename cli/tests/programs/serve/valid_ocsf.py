"""Validates each line of a file against its class in OCSF 1.8, and prints the classes that it met."""

import functools
import json
import sys

import jsonschema
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

OCSF = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0"))


@functools.cache
def validator(class_uid, profiles):
    name = OCSF.lookup_class_name_from_uid(class_uid=class_uid)
    return jsonschema.Draft202012Validator(OCSF.get_class_schema(class_name=name, profiles=list(profiles)))


classes = set()
with open(sys.argv[1], encoding="utf-8") as lines:
    for line in lines:
        event = json.loads(line)
        classes.add(event["class_uid"])
        error = jsonschema.exceptions.best_match(
            validator(event["class_uid"], tuple(event["metadata"]["profiles"])).iter_errors(event)
        )
        assert error is None, f"{error.json_path}: {error.message[:300]}\n{line[:2000]}"
print(*sorted(classes))
