"""Says whether a model is too new or too large for a release of ONNX Runtime."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from multiep.util.console import megabytes
from multiep.util.tomlfile import Table, read_toml
from multiep.util.versions import numbers
from multiep.workload.operators import Model

_LARGEST_MESSAGE = 2**31 - 1  # the bytes that protobuf parses


class Limits(Table, frozen=True):
    until: str
    ir_version: int
    opsets: Mapping[str, int]

    def exceeded_by(self, model: Model) -> list[tuple[str, int, int]]:
        """List what is too new in the model, each with its version and the newest that the release takes."""
        versions = [("IR version", model.ir_version, self.ir_version)]
        versions += [(f"{domain} opset", model.opsets.get(domain, 0), newest) for domain, newest in self.opsets.items()]
        return [(what, used, newest) for what, used, newest in versions if used > newest]


class _Releases(Table, frozen=True):
    limits: tuple[Limits, ...]


@cache
def known_limits() -> tuple[Limits, ...]:
    """Return the limits of the releases, the oldest first."""
    return read_toml(Path(__file__).with_name("releases.toml"), _Releases, see="its own header").limits


def limits_of(release: str) -> Limits | None:
    return next((limits for limits in known_limits() if numbers(release)[:2] <= numbers(limits.until)), None)


def too_new(model: Model, release: str) -> tuple[str, str] | None:
    """Return a message and a fix if the release would refuse the model."""
    limits = limits_of(release)
    if not limits or not (exceeded := limits.exceeded_by(model)):
        return None
    used = " and ".join(f"{what} {version}" for what, version, _ in exceeded)
    newest = " and ".join(f"{what} {version}" for what, _, version in exceeded)
    enough = next((later.until for later in known_limits() if not later.exceeded_by(model)), None)
    fix = f"Export the model with {newest}" + (f", or use a later release, such as {enough}." if enough else ".")
    return f"{model.name} has {used}, and ONNX Runtime {release} takes up to {newest}.", fix


def too_large(model: Model) -> tuple[str, str] | None:
    """Return a message and a fix if the file is one that no release can parse."""
    if model.size <= _LARGEST_MESSAGE:
        return None
    message = f"{model.name} has {megabytes(model.size)} in one file, and ONNX Runtime reads none above 2 GiB."
    return message, "Export it with its weights as external data."
