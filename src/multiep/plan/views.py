"""Shows a plan as JSON and as text."""

import shlex
from collections.abc import Sequence
from typing import Any

from multiep.model.binding import module_file
from multiep.model.declarations import InstalledSdk
from multiep.model.host import Host
from multiep.plan.build import Plan
from multiep.plan.sources import unpinned_commit
from multiep.util.passwords import without_passwords
from multiep.util.shell import command_line


def as_json(plan: Plan) -> dict[str, Any]:
    pair = plan.combination
    return {
        "schema": 1,
        "target": plan.target.name,
        "ort": plan.ort,
        "command": without_passwords(plan.command),
        "env": without_passwords(plan.env),
        "artifacts": [rule.pattern for rule in plan.artifacts if rule.role == "library"] + _module(plan),
        "extras": [rule.pattern for rule in plan.artifacts if rule.role != "library"],
        "host": plan.host.platform,
        "sdks": [_sdk(sdk.name, sdk.pin_in(plan.pin), plan.host.sdks.get(sdk.name)) for sdk in plan.sdks],
        "vcvars": list(plan.platform_part.vcvars),
        "switches": [
            {"flag": switch.flag, "on": switch.is_on, "saves": switch.saves, "loses": switch.loses}
            for part in plan.parts
            for switch in part.switches
        ],
        "operator_config": list(plan.operator_config),
        "combined": pair and {"provider": pair.ep.name, "package": pair.package.download.file_name},
        "heavy_jobs": plan.parallelism.heavy_jobs or None,
        "speed": list(plan.speed.summary),
        "blockers": list(plan.blockers),
    }


def _module(plan: Plan) -> list[str]:
    return [module_file(plan.target.platform.os)] if plan.host.interpreter else []


def _sdk(name: str, version: str | None, found: InstalledSdk | None) -> dict[str, Any]:
    return {"name": name, "version": version, "folder": found and found.folder, "fetch": bool(found and found.to_fetch)}


def as_text(plan: Plan) -> str:
    data = as_json(plan)
    sdks = [
        f"{sdk['name']} {sdk['version'] or '(any version)'}: "
        f"{'to be fetched into ' * sdk['fetch']}{sdk['folder'] or 'not found here'}"
        for sdk in data["sdks"]
    ]
    switches = [
        line
        for each in data["switches"]
        for line in (f"{each['flag']}{' (on)' * each['on']}", f"  saves {each['saves']}", f"  loses {each['loses']}")
    ]
    sections = {
        "First": [quoted(data["vcvars"], plan.host)] if data["vcvars"] else [],
        f"Command, on a {plan.host.platform} host": [quoted(data["command"], plan.host)],
        "Environment": [f"{name}={value}" for name, value in data["env"].items()],
        "SDKs": sdks,
        "Parallelism": [str(plan.parallelism)],
        "Speed-ups": plan.speed.summary,
        "Taken from a published package": [plan.combination.caveat] if plan.combination else [],
        "Artifacts": data["artifacts"],
        "Headers, licences and import library": data["extras"],
        "Smaller builds": switches,
        f"Operators whose kernels are compiled, in {plan.operator_config_file.name}": plan.operator_config,
        "Source": [unpinned.message, unpinned.fix] if (unpinned := unpinned_commit(plan.source)) else [],
        "Differences from upstream's build": plan.pin.departures,
        "Cannot be built here": plan.blockers,
    }
    blocks = ["\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([f"{plan.target.name}, ONNX Runtime {plan.ort}", *blocks])


def quoted(command: Sequence[str], host: Host) -> str:
    """Quote a command for pasting into the host's shell. multiep itself never runs a shell."""
    if host.os != "windows":
        return shlex.join(command)
    return command_line(command, "cmd")  # vcvars.bat sets up no other
