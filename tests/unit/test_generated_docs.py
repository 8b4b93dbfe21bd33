"""The reference and the JSON Schemas are those that their scripts write, and every link to the manual leads there."""

import json
import re

import flag_reference
import json_schemas
import pytest
import reference
from helpers import ROOT
from jsonschema import Draft202012Validator
from schemas import assert_valid

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def leads_somewhere(link, page):
    """Tell whether a link on that page names a file, and in it a heading, by GitHub's rule for anchors."""
    name, _, anchor = link.partition("#")
    path = page.parent / name if name else page
    if not (anchor and path.exists()):
        return path.exists()
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_in_the_manual_leads_somewhere():
    links = [(link, page) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
    assert len(links) > 100
    assert [f"{page.name}: {link}" for link, page in links if not leads_somewhere(link, page)] == []


def test_every_page_that_the_source_names_exists():
    folders = ("src", "eps", "platforms", "vendor-pins", "scripts", "tests", ".github")
    files = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".py", ".toml", ".yml")]
    named = {
        link: path.name
        for path in files
        for link in re.findall(r"\bdocs/[a-z/-]+\.md(?:#[\w-]+)?", path.read_text(encoding="utf-8"))
    }
    assert named
    assert {link: name for link, name in named.items() if not leads_somewhere(link, ROOT / "README.md")} == {}


def test_the_reference_is_current():
    written = {path: path.read_text(encoding="utf-8") for path in reference.FOLDER.iterdir()}
    assert written == reference.files(), "Run scripts/reference.py"


@pytest.mark.parametrize(("table", "name"), [(["findings"], "telemetry"), (["keys", "Stacks"], "rank")])
def test_the_reference_needs_a_sentence_for_each_finding_and_key(monkeypatch, table, name):
    texts = reference.TEXTS
    for key in table:
        texts = texts[key]
    monkeypatch.delitem(texts, name)
    with pytest.raises(SystemExit, match=name):
        reference.files()


@pytest.mark.parametrize("command", ["build", "plan", "doctor", "plugin package", "bundle", "package"])
def test_the_help_offers_wheels_only_where_they_can_be_made(command):
    (flag,) = (flag for flag in flag_reference.commands()[command].flags if flag.names == ["--format"])
    assert "nupkg" in flag.help_text
    assert ("whl" in flag.help_text) == (command != "package")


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
