"""The public Python surface. The commands, nox sessions and invoke tasks all call these functions.

Each result has `to_json()`, which gives what `--json` prints. Failures raise a `MultiepError`.
"""

from multiep.api.auditing import diff, inspect, smoke
from multiep.api.building import build, doctor, plan
from multiep.api.cache import cache_prune, cache_show
from multiep.api.delivering import bundle, package, plugin_package
from multiep.api.explaining import explain
from multiep.api.machines import fetch, matrix, stack
from multiep.api.pins import pins_add, pins_check, pins_fetch, pins_list
from multiep.api.plugins import plugin_build, plugin_check, plugin_devices, plugin_new, plugin_run
from multiep.model.options.build import BuildOptions
from multiep.model.options.models import ModelOptions
from multiep.model.options.package import PackageOptions
from multiep.model.options.plugin import PluginRunOptions
from multiep.model.options.vendor import VendorOptions
from multiep.util.errors import CheckError, MultiepError, ToolError, UsageError

__all__ = [
    "BuildOptions",
    "CheckError",
    "ModelOptions",
    "MultiepError",
    "PackageOptions",
    "PluginRunOptions",
    "ToolError",
    "UsageError",
    "VendorOptions",
    "build",
    "bundle",
    "cache_prune",
    "cache_show",
    "diff",
    "doctor",
    "explain",
    "fetch",
    "inspect",
    "matrix",
    "package",
    "pins_add",
    "pins_check",
    "pins_fetch",
    "pins_list",
    "plan",
    "plugin_build",
    "plugin_check",
    "plugin_devices",
    "plugin_new",
    "plugin_package",
    "plugin_run",
    "smoke",
    "stack",
]
