"""`cache` and `cache prune`, on a cache that is filled the way multiep fills it."""

import hashlib
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from helpers import ROOT

from multiep.core.files import atomic, walk_files
from multiep.core.locks import lock_file, locked, stamp_of
from multiep.core.paths import cache_root
from multiep.core.pins import Download
from multiep.pins import registries
from multiep.pins.cache import Cache
from multiep.upkeep import cache as prune

HOLDER = """
import sys, contextlib, pathlib
from multiep.core.locks import locked
with contextlib.ExitStack() as held:
    held.enter_context(locked(pathlib.Path(sys.argv[1])))
    if sys.argv[2] == "released":
        held.close()
    print(flush=True)
    sys.stdin.read()
"""


def put(name, size=1000):
    path = cache_root() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    return path


def age(path, days):
    for each in (path, *walk_files(path), stamp_of(cache_root(), path)):
        if each.exists():
            os.utime(each, (time.time() - days * 86400,) * 2)


def made(name, size=1000, days=0):
    folder = cache_root() / name
    with locked(folder), atomic(folder) as scratch:
        put(scratch / "deep/file", size)
    age(folder, days)
    return folder


def paths(listed):
    return [each["path"] for each in listed]


def pruned(cli, *words):
    result = cli("cache", "prune", *words, "--json")
    assert result.code == 0, result.err
    return paths(result.json["removed"])


@contextmanager
def another_process(path, how):
    command, environment = [sys.executable, "-c", HOLDER, path, how], {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        assert child.stdout.readline()
        yield child


def test_a_cache_that_does_not_exist_is_empty_and_is_not_made(cli):
    assert (cli("cache", "--json").json["size"], pruned(cli, "--max-size", "0")) == (0, [])
    assert not cache_root().exists()
    cache_root().touch()
    assert "Correct MULTIEP_CACHE" in cli("cache").err


def test_sizes_by_area(cli):
    made("sdks/cuda-12.8.1", 2_000_000), made("sdks/cudnn", 500_000), made("tools/ninja", 30)
    put("ccache/a/b/object", 400), put("notes.txt", 7)
    report = cli("cache", "--json").json
    areas = {each["name"]: (each["size"], each["entries"]) for each in report["areas"]}
    assert [areas[name] for name in ("sdks", "tools", "ccache", "mirror")] == [
        (2_500_000, 2),
        (30, 1),
        (400, 1),
        (0, 0),
    ]
    assert (report["schema"], report["unknown"]) == (1, [{"path": "notes.txt", "size": 7}])
    assert report["size"] == sum(size for size, _ in areas.values())
    assert "2.5 MB  sdks" in cli("cache").out


def test_age_counts_from_the_last_use(cli):
    made("sources/old", days=31), made("sources/recent", days=29)
    with locked(made("sources/used-again", days=90)):
        pass
    before = walk_files(cache_root() / "sources")
    assert pruned(cli, "--older-than", "30d", "--dry-run") == ["sources/old"]
    assert walk_files(cache_root() / "sources") == before
    assert pruned(cli, "--older-than", "30d") == ["sources/old"]
    assert [each.name for each in sorted(cache_root().glob("sources/*/"))] == ["recent", "used-again"]


def test_a_size_limit_takes_the_least_recently_used_of_the_chosen_areas(cli):
    for days, name in enumerate(["sdks/a", "vendor/b", "sdks/c", "tools/d", "vendor/e"]):
        made(name, days=days)
    assert pruned(cli, "--max-size", "3kB", "--area", "sdks,vendor") == ["vendor/e"]
    assert pruned(cli, "--max-size", "3.5kB", "--older-than", "36h") == ["tools/d", "sdks/c"]
    assert pruned(cli, "--area", "sdks") == ["sdks/a"]


def test_ccache_goes_only_when_named_and_first_seen_never(cli):
    put("ccache/0/stats"), put("ccache/tmp/a")
    cache = Cache(cache_root())
    cache.record_first_seen("a tag", "its commit")
    assert pruned(cli, "--max-size", "0") == pruned(cli, "--area", "ccache", "--older-than", "1d") == []
    assert pruned(cli, "--area", "ccache") == ["ccache"]
    assert not (cache_root() / "ccache").exists()
    assert cache.first_seen("a tag") == "its commit"


def test_a_download_goes_with_its_leftovers(cli):
    cache, content = Cache(cache_root(), offline=True), bytes(1000)
    digest = hashlib.sha256(content).hexdigest()
    download = Download(origin="url", location="https://example.invalid/a.zip", hash="computed", sha256=digest)
    path = put(cache.path_of(download))
    cache.fetch(download)
    put(path.with_name("a.zip.partial")), put(path.with_name("client") / "a.zip"), put(path.with_name("mine.txt"))
    made("mirror/host/owner/b.zip")
    assert cli("cache", "prune", "--max-size", "0", "--json").json["freed"] == 4000
    assert [each.name for each in path.parent.glob("[!.]*")] == ["mine.txt"]


def test_what_a_killed_pip_left_goes_also_where_no_lock_file_stays(cli, monkeypatch):
    def killed(command, folder):
        put(folder / "half.whl")
        monkeypatch.setattr(registries, "remove", lambda path: None)
        raise KeyboardInterrupt

    monkeypatch.setattr(registries, "_run_client", killed)
    cache = Cache(cache_root())
    download = Download(origin="pypi", location="a-1-py3-none-any.whl", hash="computed", sha256="0" * 64)
    with pytest.raises(KeyboardInterrupt):
        cache.fetch(download)
    lock_file(cache.path_of(download)).unlink(missing_ok=True)  # as Windows does
    assert cli("cache", "prune", "--max-size", "0", "--json").json["freed"] == 1000


def test_what_multiep_did_not_make_stays(cli, tmp_path, can_link):
    names = ["tools/node-20-linux-x64/bin", "downloads/2024/a.pdf", "sdks/a.partial", "ccache/thesis", "mine/a"]
    foreign = [*map(put, names), put(tmp_path / "elsewhere/file")]
    links = (made("vendor/linking") / "link", cache_root() / "downloads/link")
    for link in links * can_link:
        link.symlink_to(tmp_path / "elsewhere")
    result = cli("cache", "prune", "--area", "tools,downloads,sdks,vendor,ccache", "--json").json
    assert (paths(result["removed"]), [each for each in foreign if not each.is_file()]) == (["vendor/linking"], [])
    assert paths(result["unknown"]) == [
        "ccache",
        "downloads/2024",
        *["downloads/link"] * can_link,
        "mine",
        "sdks/a.partial",
        "tools/node-20-linux-x64",
    ]


def test_either_a_lock_file_or_a_stamp_shows_an_entry_to_be_ours(cli):
    lock_file(made("tools/a", days=2)).unlink(missing_ok=True)
    stamp_of(cache_root(), made("tools/b", days=1)).unlink()
    lock_file(cache_root() / "tools/b").touch()
    assert pruned(cli, "--area", "tools") == ["tools/a", "tools/b"]


@pytest.mark.parametrize("how", ["held", "released"])
def test_what_a_running_process_has_locked_stays_until_it_ends(cli, how):
    tree, _ = made("sources/ort"), (made("sources/other"), put("ccache/0/stats"))
    with another_process(tree, how) as child:
        if how == "held":  # the lock alone must do
            for listing in cache_root().glob("locks/running/[!.]*"):
                listing.write_text("another")
        result = cli("cache", "prune", "--area", "sources,ccache", "--json").json
        assert (paths(result["removed"]), sorted(paths(result["in_use"]))) == (
            ["sources/other"],
            ["ccache", "sources/ort"],
        )
        child.kill()
    assert sorted(pruned(cli, "--area", "sources,ccache")) == ["ccache", "sources/ort"]
    assert len(list(cache_root().glob("locks/running/[!.]*"))) == 1  # this process's own


def test_wine_stays_while_a_helper_runs(cli):
    helper = made("smoke/win-x64-0123/helper.exe")
    put("smoke/wine/dosdevices/c")
    with another_process(helper, "released"):
        assert pruned(cli, "--area", "smoke") == []
    assert sorted(pruned(cli, "--area", "smoke")) == ["smoke/win-x64-0123/helper.exe", "smoke/wine"]


def test_an_interruption_leaves_no_half_folder_under_its_name(cli, monkeypatch):
    def interrupted(path):
        if path.is_dir():
            raise KeyboardInterrupt

    folder = made("sdks/cuda")
    with monkeypatch.context() as patch:
        patch.setattr(prune, "remove", interrupted)
        assert cli("cache", "prune", "--area", "sdks").code == 130
        assert not folder.exists()
    assert (pruned(cli, "--area", "sdks"), list(folder.parent.glob("*/"))) == (["sdks/cuda"], [])


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["prune"], "Give --older-than"),
        (["prune", "--max-size", "20"], "500MB, 20GB"),
        (["prune", "--older-than=-1d"], "12h, 30d"),
        (["prune", "--area", "first-seen"], "is never pruned"),
        (["prune", "--area", "../sdks"], "Choose from: downloads"),
        (["prune", "--area", "", "--max-size", "0"], "not an area"),
        (["--max-size", "0"], "multiep cache prune --max-size"),
    ],
)
def test_bad_requests(cli, words, says):
    folder, result = made("sdks/a"), cli("cache", *words)
    assert result.code == 2, result.err
    assert says in result.err, result.err
    assert folder.is_dir(), result.err
