from multiep import recipes
from multiep.declare import BuildContext, Contribution, ExecutionProvider, Sdk, VendorRuntime

TENSORRT = Sdk(
    name="tensorrt",
    title="TensorRT",
    markers=("include/NvInferVersion.h", "include/*-linux-gnu/NvInferVersion.h"),
    variables=("TENSORRT_HOME",),
    folders=("/usr",),
    # Later 10.x headers define the NV_ names in terms of the TRT_ ones.
    probe=recipes.version_from(
        "(?:NV_TENSORRT_MAJOR|TRT_MAJOR_ENTERPRISE)", "(?:NV_TENSORRT_MINOR|TRT_MINOR_ENTERPRISE)"
    ),
)


def contribute(context: BuildContext) -> Contribution:
    home = context.sdk(TENSORRT).folder
    return Contribution(
        flags=("--use_tensorrt", "--tensorrt_home", home, "--use_tensorrt_builtin_parser"), sdks=(TENSORRT,)
    )


EP = ExecutionProvider(
    name="tensorrt",
    title="TensorRT",
    aliases=("trt",),
    export="OrtSessionOptionsAppendExecutionProvider_Tensorrt",
    platforms=("win-x64", "linux-x64", "linux-arm64"),
    implies=("cuda",),
    contribute=contribute,
    library="onnxruntime_providers_tensorrt",
    runtimes=(VendorRuntime("TensorRT", r"(lib)?(nvinfer|nvonnxparser).*"),),
    no_device=r"CUDA failure (35|100)\b",
)
