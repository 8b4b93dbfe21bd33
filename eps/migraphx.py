from multiep.declare import BuildContext, Contribution, ExecutionProvider, Sdk, VendorRuntime

ROCM = Sdk(
    name="rocm",
    title="ROCm with MIGraphX",
    markers=("include/migraphx/migraphx.h",),
    variables=("MIGRAPHX_HOME", "ROCM_PATH"),
    folders=("/opt/rocm", "/opt/rocm-*"),
    advice="From AMD's repository, the packages are migraphx-dev and hip-dev.",
)


def contribute(context: BuildContext) -> Contribution:
    return Contribution(flags=("--use_migraphx", "--migraphx_home", context.sdk(ROCM).folder), sdks=(ROCM,))


EP = ExecutionProvider(
    name="migraphx",
    title="MIGraphX",
    export="OrtSessionOptionsAppendExecutionProvider_MIGraphX",
    platforms=("linux-x64",),
    hosted=False,
    contribute=contribute,
    library="onnxruntime_providers_migraphx",
    runtimes=(
        VendorRuntime(
            "ROCm",
            r"lib(migraphx|amdhip|hip(rtc|blas|fft)|roc(blas|fft|solver|m_|profiler)|miopen|hsa-runtime|amd_comgr).*",
            is_packaged=False,
            release_of=lambda name: name.major if name.stem == "amdhip64" else None,
        ),
    ),
    no_device=r"HIP failure (35|100)\b",
)
