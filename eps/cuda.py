import re
from collections.abc import Mapping
from pathlib import Path

from multiep import recipes
from multiep.declare import BuildContext, Contribution, ExecutionProvider, RunTimeLoad, Sdk, VendorRuntime
from multiep.errors import UsageError
from multiep.libnames import LibraryName
from multiep.nvidia.support import gpu_range

# Upstream's default on arm64 covers Jetson boards only, and none of its defaults has PTX for later GPUs.
DEFAULT_ARCHS = {
    "win-x64": "61-real;75-real;80-real;86-real;89-real;120-real;90-virtual",
    "linux-x64": "60-real;70-real;75-real;80-real;86-real;89-real;90-real;120-real;90-virtual",
    "linux-arm64": "80-real;87-real;90-real;120-real;90-virtual",
}
_PROGRAMS = "C:/Program Files"
GIB_PER_NVCC_THREAD = 5  # the attention kernels take 4 to 6


def toolkit_version(header: Path) -> Mapping[str, str]:
    match = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", header.read_text(encoding="utf-8", errors="replace"))
    return {"version": f"{int(match[1]) // 1000}.{int(match[1]) % 1000 // 10}"} if match else {}


TOOLKIT = Sdk(
    name="cuda",
    title="The CUDA toolkit",
    markers=("include/cuda_runtime_api.h", "targets/*/include/cuda_runtime_api.h"),
    variables=("CUDA_HOME", "CUDA_PATH_V{major}_{minor}", "CUDA_PATH"),
    folders=(
        "/usr/local/cuda-{major}.{minor}",
        "/usr/local/cuda",
        f"{_PROGRAMS}/NVIDIA GPU Computing Toolkit/CUDA/v{{major}}.{{minor}}",
    ),
    probe=toolkit_version,
)
CUDNN = Sdk(
    name="cudnn",
    title="cuDNN",
    markers=("include/cudnn_version.h", "include/*-linux-gnu/cudnn_version.h"),
    variables=("CUDNN_HOME", "CUDNN_PATH"),
    folders=("/usr/local/cuda", "/usr", f"{_PROGRAMS}/NVIDIA/CUDNN/v{{major}}.{{minor}}"),
    probe=recipes.version_from("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"),
)


def architectures(text: str) -> str:
    """Turn `8.6, sm_89 90-virtual` into CMake's list."""
    entries = []
    for word in re.split(r"[\s,;]+", text.strip(" ,;").lower()):
        match = re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d[af]?(?:-real|-virtual)?)", word)
        if not match:
            raise UsageError(
                f"'{word}' in --cuda-archs is not a CUDA architecture.", "Write them like 86,89 or 8.6 or 90-virtual."
            )
        entries.append(match[1] + match[2])
    return ";".join(dict.fromkeys(entries))


def supported_architectures(context: BuildContext) -> str:
    """The defaults lose what the toolkit cannot compile for. The user's own are refused only with a chosen stack."""
    version, given = context.pin.uses.get("cuda", ""), context.options.cuda_archs
    entries = architectures(given or DEFAULT_ARCHS[context.target.platform.name]).split(";")
    supported = gpu_range("CUDA", version)
    outside = [each for each in entries if supported and not supported.holds(int(each.partition("-")[0].rstrip("af")))]
    if given and outside and context.stack:
        raise UsageError(f"CUDA {version} compiles for {supported}, and not for {outside[0]}.", "Correct --cuda-archs.")
    return ";".join(each for each in entries if given or each not in outside)


def contribute(context: BuildContext) -> Contribution:
    options, platform = context.options, context.target.platform
    # Present only because TensorRT cannot do without it: keep the copy kernels and nothing else.
    minimal = "cuda" not in context.target.eps
    threads = options.nvcc_threads or 1
    cross = context.host.arch != platform.arch
    return Contribution(
        flags=(
            "--use_cuda",
            # No --cuda_version: under Visual Studio it would win over --cuda_home.
            *("--cuda_home", context.sdk(TOOLKIT).folder),
            *("--cudnn_home", context.sdk(CUDNN).folder),
            *("--nvcc_threads", str(threads)),
            *(("--enable_cuda_minimal_build",) if minimal else ()),
        ),
        defines={"CMAKE_CUDA_ARCHITECTURES": supported_architectures(context)},
        env={"CUDNN_PATH": context.sdk(CUDNN).folder},  # upstream's CMake puts this variable before --cudnn_home
        sdks=(TOOLKIT, CUDNN),
        gib_per_job=0 if minimal else GIB_PER_NVCC_THREAD * threads,
        blockers=(f"CUDA is not cross-compiled: build {platform.name} on an {platform.arch} host.",) if cross else (),
    )


def toolkit_major(name: LibraryName) -> str | None:
    """Windows names add the minor version, as in cudart64_110. cuRAND, cuSPARSE and cuSOLVER span toolkits."""
    if name.major is None or not name.is_of("cudart|cublas(lt)?|cufftw?|nvrtc.*|nvjitlink"):
        return None
    return str(int(name.major[:2]) + name.stem.startswith("cufft"))


CUDA_RUNTIME = VendorRuntime(
    "CUDA",
    r"(lib)?(cudart|cublas|cufft|curand|cusparse|cusolver|nvrtc|nvjitlink).*",
    sdk=TOOLKIT,
    release_of=toolkit_major,
    lead="cudart|nvrtc|nvjitlink",
    lockstep=("cublas(lt)?",),
    loads=(
        # From about 1.28 on the provider no longer links these.
        RunTimeLoad(by="onnxruntime_providers_cuda", named="cudnn|cufft", purpose="some operators", optional=True),
        RunTimeLoad(by="nvrtc", named="nvrtc-builtins", purpose="every compile"),
        RunTimeLoad(by="cufft", named="nvjitlink|nvrtc", purpose="kernels that it compiles on demand", optional=True),
    ),
)
CUDNN_RUNTIME = VendorRuntime(
    "cuDNN",
    r"(lib)?cudnn.*",
    release_of=lambda name: name.major,
    sdk=CUDNN,
    lead="cudnn.*",
    lockstep=("cudnn.*",),
    loads=(
        RunTimeLoad(
            by="cudnn",
            major="8",
            siblings=("cudnn_ops_infer", "cudnn_cnn_infer", "cudnn_adv_infer"),
            purpose="its operators",
        ),
        RunTimeLoad(
            by="cudnn",
            major="8",
            siblings=("cudnn_ops_train", "cudnn_cnn_train", "cudnn_adv_train"),
            purpose="training",
            optional=True,
        ),
        RunTimeLoad(
            by="cudnn",
            major="9",
            siblings=("cudnn_graph", "cudnn_ops", "cudnn_cnn", "cudnn_adv"),
            named="cudnn_ext",
            purpose="its operators",
        ),
        RunTimeLoad(
            by="cudnn_graph",
            major="9",
            siblings=("cudnn_heuristic", "cudnn_engines_precompiled", "cudnn_engines_runtime_compiled"),
            named="cudnn_engines_tensor_ir",
            purpose="its engines",
        ),
        RunTimeLoad(by="cudnn(_graph)?", named="cudnn_(?!cnn$).*", purpose="a newer feature", optional=True),
        RunTimeLoad(by="cudnn_(adv|ops_infer|engines_precompiled)", named="cublas(lt)?", purpose="matrix products"),
        RunTimeLoad(by="cudnn_engines_precompiled", named="nvrtc", purpose="fused kernels", optional=True),
    ),
)

EP = ExecutionProvider(
    name="cuda",
    title="CUDA",
    export="OrtSessionOptionsAppendExecutionProvider_CUDA",
    options_api="CUDA",
    platforms=tuple(DEFAULT_ARCHS),
    contribute=contribute,
    library="onnxruntime_providers_cuda",
    runtimes=(CUDA_RUNTIME, CUDNN_RUNTIME),
    vendor_libraries=("cudart", "cublas", "cublaslt", "cufft", "curand", "cudnn"),
    refused_with=("CUDA", "TensorRT"),  # a core with the generic interface takes both
    no_device=r"CUDA failure (35:|100:|801: \(null\))",  # no driver, no device; no driver, as CUDA 13 says on Windows
)
