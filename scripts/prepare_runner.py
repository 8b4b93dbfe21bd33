"""Readies a GitHub Actions runner for a build: unpacks the pinned SDKs that it lacks, and names them to later steps.

python scripts/prepare_runner.py PLAN.json FOLDER

The CUDA toolkit is left to the workflow, since Visual Studio needs its installer; this only gives its version.
"""

import json
import os
import sys
from pathlib import Path

from multiep import registry
from multiep.acquire.cache import Cache
from multiep.acquire.unpack import unpack
from multiep.compile.sdks import look_in, variables_of
from multiep.declare import Sdk
from multiep.paths import cache_root
from multiep.pins.store import PinStore
from multiep.settings import load_settings
from multiep.target import parse_target


def unpacked(sdk: Sdk, version: str, platform: str, folder: Path) -> Path:
    files = PinStore(load_settings().pin_folders).component(sdk.name, version).files_for(platform)
    if not files:
        raise SystemExit(f"{sdk.title} {version} has no archive for {platform}. Use a runner that has it installed.")
    unpack(Cache(cache_root()).fetch(files[0].download), folder)
    return next(each for each in (folder, *sorted(folder.iterdir())) if each.is_dir() and look_in(sdk, each))


def tell(channel: str, name: str, value: object) -> None:
    with Path(os.environ[channel]).open("a", encoding="utf-8") as file:
        print(f"{name}={value}", file=file)


def main(plan_file: str, folder: str) -> None:
    plan = json.loads(Path(plan_file).read_bytes())
    known = {each.sdk.name: each.sdk for ep in registry.providers().values() for each in ep.runtimes if each.sdk}
    platform = parse_target(plan["target"]).platform.name
    for name, version in ((each["name"], each["version"]) for each in plan["sdks"] if each["folder"] is None):
        if name == "cuda":
            tell("GITHUB_OUTPUT", "cuda", version)
        elif name in known:
            home = unpacked(known[name], version, platform, Path(folder, name))
            tell("GITHUB_ENV", variables_of(known[name], version)[0], home.resolve())


if __name__ == "__main__":
    main(*sys.argv[1:])
