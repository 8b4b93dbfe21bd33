"""Derives the CI matrix from the declarations."""

import json
from collections.abc import Collection, Sequence

from multiep.core import registry
from multiep.core.declarations import Target
from multiep.core.errors import UsageError
from multiep.core.results import Printed
from multiep.core.target import make_target
from multiep.nvidia.sdks import uses_cuda


class MatrixJob(Printed, frozen=True):
    session: str
    runner: str
    target: str
    cuda: bool
    combine: bool


class Matrix(Printed, frozen=True):
    """It has no `schema` key, so that GitHub Actions takes it as it is."""

    include: Sequence[MatrixJob]

    def to_text(self) -> str:
        return json.dumps(self.to_json())


def make_matrix(targets: Sequence[Target], runner: str | None, combined: Collection[Target] = ()) -> Matrix:
    """List a job for each target. `runner` replaces every platform's own, and `combined` are built with --combine."""
    if runner is not None and (not runner.strip() or not runner.isprintable()):
        raise UsageError("--runner needs a runner's label.", "Leave it out for GitHub's hosted runners.")
    return Matrix(
        [
            MatrixJob(
                session=f"build-{target.name}",
                runner=runner or target.platform.ci_runner,
                target=target.name,
                cuda=uses_cuda(target),
                combine=target in combined,
            )
            for target in dict.fromkeys(targets)
        ]
    )


def default_targets() -> list[Target]:
    """List for each platform the CPU alone, each EP whose SDK a hosted runner can get, and the sets that it names."""
    targets = []
    for platform in registry.platforms().values():
        single = [(ep.name,) for ep in registry.providers().values() if ep.runs_on(platform.name) and ep.hosted]
        targets += sorted(
            {make_target(platform, eps) for eps in (*single, *platform.ci_sets)}, key=lambda target: target.name
        )
    return targets
