from multiep.declare import ArtifactRule, Contribution, ExecutionProvider

EP = ExecutionProvider(
    name="dml",
    title="DirectML",
    aliases=("directml",),
    export="OrtSessionOptionsAppendExecutionProvider_DML",
    platforms=("win-x64", "win-arm64"),
    # Upstream restores the DirectML package from NuGet and copies the DLL beside the core.
    contribute=lambda context: Contribution(flags=("--use_dml",)),
    artifacts=(
        # Windows' own copy is too old for ONNX Runtime, so this one always ships.
        ArtifactRule("DirectML.dll", license="LicenseRef-Microsoft-DirectML"),
        ArtifactRule("include/onnxruntime/core/providers/dml/dml_provider_factory.h", role="header"),
    ),
    vendor_libraries=("directml",),
    # No adapter, only the software one, or no graphics at all. Not 887A0004 alone: an old DirectML.dll gives that.
    no_device=r"887A0002|C0262002|Failed to create DXGI factory",
)
