"""The public names with which a file declares an execution provider or a platform."""

from multiep.core.declarations import (
    BRIDGE,
    OS_TITLES,
    ArtifactRule,
    BinaryFormat,
    BuildContext,
    CompilerLimit,
    Contribution,
    EagerDriver,
    Emulator,
    ExecutionProvider,
    HeavyFiles,
    Platform,
    Problem,
    ProviderInterface,
    Role,
    RunTimeLoad,
    Sdk,
    Switch,
    VendorRuntime,
)
from multiep.core.errors import UsageError
from multiep.core.host import InstalledSdk
from multiep.core.versions import LibraryName
from multiep.nvidia.sdks import CUDA_RUNTIME, CUDA_TOOLKIT, cuda_compiler_limit, cuda_version
from multiep.toolchain.installed import version_from

__all__ = [
    "BRIDGE",
    "CUDA_RUNTIME",
    "CUDA_TOOLKIT",
    "OS_TITLES",
    "ArtifactRule",
    "BinaryFormat",
    "BuildContext",
    "CompilerLimit",
    "Contribution",
    "EagerDriver",
    "Emulator",
    "ExecutionProvider",
    "HeavyFiles",
    "InstalledSdk",
    "LibraryName",
    "Platform",
    "Problem",
    "ProviderInterface",
    "Role",
    "RunTimeLoad",
    "Sdk",
    "Switch",
    "UsageError",
    "VendorRuntime",
    "cuda_compiler_limit",
    "cuda_version",
    "version_from",
]
