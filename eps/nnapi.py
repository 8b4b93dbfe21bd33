from multiep.declare import ArtifactRule, Contribution, ExecutionProvider

EP = ExecutionProvider(
    name="nnapi",
    title="NNAPI",
    listed_as="NnapiExecutionProvider",
    export="OrtSessionOptionsAppendExecutionProvider_Nnapi",
    platforms=("android-arm64",),
    contribute=lambda context: Contribution(flags=("--use_nnapi",)),
    artifacts=(ArtifactRule("include/onnxruntime/core/providers/nnapi/nnapi_provider_factory.h", role="header"),),
)
