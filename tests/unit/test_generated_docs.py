"""The flag reference and the JSON Schemas are those that their scripts write."""

import json

import flag_reference
import json_schemas
import pytest
from jsonschema import Draft202012Validator
from schemas import assert_valid


def test_the_flag_reference_is_current():
    assert flag_reference.PAGE.read_text(encoding="utf-8") == flag_reference.page(), "Run scripts/flag_reference.py"


def test_help_texts_are_sentences():
    texts = [flag.help_text for command in flag_reference.commands().values() for flag in command.all_flags]
    assert [text for text in texts if not (text[0].isupper() and text.endswith("."))] == []


def test_the_schemas_are_current_and_valid():
    written = {path: path.read_text(encoding="utf-8") for path in json_schemas.FOLDER.glob("*.json")}
    assert written == json_schemas.files(), "Run scripts/json_schemas.py"
    for text in written.values():
        Draft202012Validator.check_schema(json.loads(text))


def test_every_command_has_a_schema():
    assert {name.replace(" ", "-") for name in flag_reference.commands()} <= set(json_schemas.TYPES)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda plan: plan.update(novel=1), "'novel' was unexpected"),
        (lambda plan: plan["sdks"][0].update(novel=1), "'novel' was unexpected"),
        (lambda plan: plan.pop("host"), "'host' is a required"),
        (lambda plan: plan.update(command="a b"), "not of type 'array'"),
    ],
)
def test_the_tests_notice_json_that_leaves_its_schema(cli, change, says):
    plan = cli("plan", "linux-x64-cuda", "--json").json
    change(plan)
    with pytest.raises(AssertionError, match=says):
        assert_valid("plan", plan)


def test_a_published_schema_allows_the_keys_of_later_releases(cli):
    plan = cli("plan", "linux-x64", "--json").json
    Draft202012Validator(json_schemas.schema_of("plan")).validate({**plan, "novel": 1})
