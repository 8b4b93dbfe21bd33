"""The wheel format: a zip that pip installs. The package `wheel` lays it out."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from multiep.package.archives import refuse_static_core
from multiep.package.formats.zip import compare_zip, write_zip
from multiep.package.wheel.core import core_wheel
from multiep.package.wheel.metadata import chosen_name, python_version
from multiep.package.wheel.plugin import plugin_wheel
from multiep.package.wheel.trial import try_wheel
from multiep.pipeline.payload import fullest
from multiep.pipeline.plan import Contents, PackageFormat, Payloads, Plan
from multiep.util.errors import UsageError


def _lay_out(payloads: Payloads, plan: Plan) -> Iterator[Contents]:
    """Yield one wheel for each Python, with all that the target ships. A plugin's own suits every Python."""
    for payload in fullest(payloads):
        if payload.target is None:
            yield replace(plugin_wheel(payload, plan), trial=partial(try_wheel, payload=payload, interpreter=None))
            continue
        for binding in payload.bindings:
            trial = partial(try_wheel, payload=payload, interpreter=binding.interpreter)
            yield replace(core_wheel(payload, payload.target, binding, plan), trial=trial)


def _check(plan: Plan) -> None:
    options = plan.request.packaging
    refuse_static_core(plan, FORMAT.name)
    if options.packs:
        raise UsageError("--format whl has no base and packs.", "Write that format in a run without --packs.")
    chosen_name(options)
    if options.version:
        python_version(options.version)


FORMAT = PackageFormat(
    name="whl", lay_out=_lay_out, write=write_zip, compare=compare_zip, check=_check, needs_binding=True
)
