"""Plans `build --combine`: the core is compiled, and one provider comes from its maker's package of the same release.

The two meet in C++ classes, whose layout no loader checks. So only a pair that the pin lists is taken, and only with
options that are known to leave those classes as the maker compiled them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from multiep.core import registry
from multiep.core.build_options import BuildOptions
from multiep.core.declarations import BuildContext, Contribution, ExecutionProvider, Problem, ProviderInterface, Target
from multiep.core.errors import UsageError
from multiep.core.pins import BuildPair, Published
from multiep.core.target import make_target
from multiep.core.versions import is_older
from multiep.pins.published import plan_bundle
from multiep.pins.store import ORT, PinStore

_HARMLESS_FLAGS = re.compile(
    r"--(allow_running_as_root|cmake_deps_mirror_dir|cmake_generator|cmake_path|dml_path|enable_lto|msvc_toolset"
    r"|include_ops_by_config|enable_reduced_operator_type_support|no_telemetry|path_to_protoc_exe|use_cache"
    r"|use_binskim_compliant_compile_flags|windows_sdk_version)"
)
_HARMLESS_DEFINES = re.compile(
    r"CMAKE_(\w+_COMPILER(_LAUNCHER)?|\w+_LINKER_FLAGS\w*|LINKER\w*|\w*RPATH\w*|VERBOSE_MAKEFILE|MAKE_PROGRAM"
    r"|EXPORT_COMPILE_COMMANDS|MSVC_DEBUG_INFORMATION_FORMAT)|onnxruntime_ENABLE_(CPUINFO|LTO)|\w+_EXECUTABLE"
)
_COMPILER_FLAGS = re.compile(r"CMAKE_(C|CXX)_FLAGS\w*")
# Macros, and the options of GCC, Clang and MSVC that change a class's layout or the C++ library.
_SHAPING_OPTION = re.compile(
    r"(?<!\S)((-Wp,)?[-/][DU](?!_FORTIFY_SOURCE|_GLIBCXX_ASSERTIONS|_CRT_)(?!(?<=D)NDEBUG)|-include|[-/]FI|-stdlib="
    r"|-f(no-rtti|no-exceptions|pack-struct|short-|abi-version)|[-/](Zp|GR-|vm|vd|MT|MDd))\S*"
)
_OLDEST_GLIBC = "2.28"  # Microsoft's Linux packages are manylinux_2_28, and older systems have another std::string


@dataclass(frozen=True)
class PublishedProvider:
    ep: ExecutionProvider
    interface: ProviderInterface
    package: Published

    @property
    def caveat(self) -> str:
        return (
            f"The {self.ep.title} provider is the one of {self.package.download.file_name}, and the core was compiled "
            "for it. Its maker does not ship this pair, and no model has run on a GPU with it."
        )

    def contribution(self, context: BuildContext) -> Contribution:
        """Return what takes the place of the EP's own contribution."""
        if context.host.interpreter:
            message = f"The Python module needs {self.ep.title}'s headers, which --combine does without."
            raise UsageError(message, "Choose another --format, or leave out --combine.")
        idle = Problem(
            "idle-option",
            f"With --combine the {self.ep.title} provider is not compiled, so --cuda-archs has no effect.",
            "To keep the code of some GPUs only, add --gpu and --prune-gpu-code.",
            severity="warning",
        )
        return Contribution(
            defines={"MULTIEP_COMBINED": self.ep.name, "MULTIEP_COMBINED_MACROS": ";".join(self.interface.macros)},
            problems=(idle,) if context.options.cuda_archs else (),
        )


def plan_combination(target: Target, ort: str, pins: PinStore, options: BuildOptions) -> PublishedProvider:
    """Raise UsageError, with the reason, unless this build may take a published provider."""
    pair = _pair(target, ort, pins)
    ep = registry.providers()[pair.provider] if pair else None
    if not (pair and ep and ep.interface):
        raise _no_pair(target, ort, pins)
    if reason := next(_reasons_against(options), None):
        raise UsageError(
            f"--combine takes the published {ep.title} provider of {pins.ort(ort).version}, and {reason}.",
            "Leave that out, or leave out --combine to compile the provider too.",
        )
    package = plan_bundle(make_target(target.platform, [ep.name]), pair.published_in or ort, pins).package
    return PublishedProvider(ep, ep.interface, package)


def can_combine(target: Target, ort: str, pins: PinStore, options: BuildOptions) -> bool:
    return _pair(target, ort, pins) is not None and next(_reasons_against(options), None) is None


def shaping_option(flags: str) -> str | None:
    """Return the first of these compiler options that may change the classes which a core and a provider share."""
    match = _SHAPING_OPTION.search(flags)
    return match[0] if match else None


def _pair(target: Target, ort: str, pins: PinStore) -> BuildPair | None:
    pairs = (pair for pair in pins.ort(ort).build_pairs if pair.platform == target.platform.name)
    return next((pair for pair in pairs if {pair.provider} <= set(target.eps) <= {pair.provider, *pair.core}), None)


def _no_pair(target: Target, ort: str, pins: PinStore) -> UsageError:
    if others := [name for name in pins.names(ORT) if _pair(target, name, pins)]:
        fix = f"These pins list it: {', '.join(others)}. Choose one with --ort, or leave out --combine."
    else:
        listed = [
            "-".join((pair.platform, *eps))
            for pair in pins.ort(ort).build_pairs
            for eps in dict.fromkeys([(pair.provider,), tuple(sorted((pair.provider, *pair.core)))])
        ]
        fix = f"Leave out --combine. With it, this pin builds: {', '.join(listed) or 'nothing'}"
    return UsageError(f"The pin {ort} lists no published provider that a core of {target.name} may take.", fix)


def _reasons_against(options: BuildOptions) -> Iterator[str]:
    other_source, reshaped = "may be another source than that provider's", "changes the interface between the two"
    uncompiled = "is for compiling that provider"
    known = {
        f"--source {other_source}": options.source,
        f"--ref {other_source}": options.ref,
        f"--no-contrib-ops {reshaped}": not options.contrib_ops,
        f"--config Debug {reshaped}": options.config == "Debug",
        "with --msvc-runtime static the two would not share a C++ library": options.msvc_runtime == "static",
        f"that needs glibc {_OLDEST_GLIBC}, which is above --floor": is_older(
            options.floors.get("glibc", _OLDEST_GLIBC), _OLDEST_GLIBC
        ),
        f"--cuda-minimal {uncompiled}": options.cuda_minimal,
        f"--no-attention-kernels {uncompiled}": not options.attention_kernels,
        f"--no-ptx {uncompiled}": not options.ptx,
    }
    yield from (reason for reason, applies in known.items() if applies)
    unknown = "is not known to leave the interface between the two as it is"
    for flag in (word.partition("=")[0] for word in options.upstream_flags if word.startswith("-")):
        if not _HARMLESS_FLAGS.fullmatch(flag):
            yield f"upstream's {flag} {unknown}"
    for name, value in options.defines.items():
        if _COMPILER_FLAGS.fullmatch(name):
            yield from (f"{option} in {name} {unknown}" for option in [shaping_option(value)] if option)
        elif not _HARMLESS_DEFINES.fullmatch(name):
            yield f"-D {name} {unknown}"
