from multiep.declare import ArtifactRule, Contribution, ExecutionProvider

EP = ExecutionProvider(
    name="cpu",
    title="CPU",
    export="OrtSessionOptionsAppendExecutionProvider_CPU",
    export_argument=1,  # use the arena
    contribute=lambda context: Contribution(gib_per_job=2.2),
    artifacts=(
        ArtifactRule("include/onnxruntime/core/session/onnxruntime_*", role="header"),
        ArtifactRule("include/onnxruntime/core/providers/cpu/cpu_provider_factory.h", role="header"),
        ArtifactRule("LICENSE", role="license"),
        ArtifactRule("ThirdPartyNotices.txt", role="license"),
    ),
)
