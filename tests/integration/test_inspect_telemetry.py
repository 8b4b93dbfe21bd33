from pathlib import Path

import pytest
from helpers import need_linux_x64, ok

from multiep import api
from multiep.core.paths import cache_root
from multiep.core.target import parse_target
from multiep.pins.cache import Cache, unpacked
from multiep.pins.published import plan_bundle
from multiep.pins.store import PinStore


def notes(path):
    return [finding for finding in api.inspect(path).findings if finding.code == "telemetry"]


@pytest.mark.network
@pytest.mark.parametrize(("ort", "sends"), [("1.26.0", False), ("1.32.0", True)])
def test_microsofts_later_cores_report_home(ort, sends):
    package = plan_bundle(parse_target("linux-x64"), ort, PinStore()).package
    found = notes(unpacked("core", package.download, ["*/libonnxruntime.so*"], Cache(cache_root())))
    assert [note.severity for note in found] == ["note"] * sends
    for note in found:
        assert "mobile.events.data.microsoft.com" in note.message
        assert "ORT_DISABLE_TELEMETRY=1" in note.fix


@pytest.mark.parametrize(
    ("text", "fixes"),
    [("ORT_DISABLE_TELEMETRY", []), ("https://eu.events.data.microsoft.com/1", ["Call DisableTelemetryEvents"])],
)
def test_the_note_follows_the_binary_and_not_its_release(text, fixes):
    need_linux_x64("gcc")
    Path("core.c").write_text(f'const char *OrtGetApiBase(int n) {{ return n ? "1.32.0" : "{text}"; }}')
    ok("gcc", "-shared", "-fPIC", "-o", "libonnxruntime.so", "core.c")
    assert [note.fix.partition(",")[0] for note in notes("libonnxruntime.so")] == fixes
