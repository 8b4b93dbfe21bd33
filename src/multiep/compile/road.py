"""A source build, from the checks of the host to the delivery."""

from dataclasses import replace

from multiep import console
from multiep.acquire.cache import Cache
from multiep.acquire.source import source_ready
from multiep.acquire.tools import tool_folders
from multiep.compile.preflight import preflight
from multiep.compile.upstream import run_upstream, toolchain_of
from multiep.files import locked
from multiep.pins.store import PinStore
from multiep.pipeline import Delivery, Outcome, deliver
from multiep.plan.build import Plan
from multiep.stage.provenance import of_build


def run_build(plan: Plan, delivery: Delivery, pins: PinStore, cache: Cache) -> Outcome:
    preflight(plan, delivery.layout.root, offline=cache.offline)
    for departure in plan.pin.departures:
        console.step(f"note: {departure}")
    with locked(plan.build_folder), source_ready(plan.source, plan.dependencies, cache) as source:
        if source["version"] != plan.pin.version:
            console.warn(f"the source is version {source['version']}; flags and SDKs are those of pin {plan.ort}.")
        log = run_upstream(plan, tool_folders(plan, pins, cache))
        if plan.options.configure_only:
            return Outcome(plan.target, plan.ort, log=log)
        provenance = of_build(plan, source, toolchain_of(plan), cache)
        outcome = deliver(delivery, provenance, plan.target.artifacts, plan.binary_folder, plan.source.folder, cache)
    return replace(outcome, log=log)
