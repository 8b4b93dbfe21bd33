from multiep.declare import ArtifactRule, BuildContext, Contribution, Platform, Sdk, version_from
from multiep.toolchain import linux

_STUDIO = ("~/Android/Sdk", "~/Library/Android/sdk", "${LOCALAPPDATA}/Android/Sdk")
ANDROID_SDK = Sdk(
    name="android-sdk",
    title="The Android SDK",
    markers=("platform-tools", "cmdline-tools", "ndk"),
    variables=("ANDROID_HOME", "ANDROID_SDK_ROOT"),
    folders=_STUDIO,
    advice="Android Studio or its command-line tools install it.",
)
NDK = Sdk(
    name="android-ndk",
    title="The Android NDK",
    markers=("source.properties",),
    variables=("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"),
    folders=tuple(f"{home}/ndk/*" for home in ("${ANDROID_HOME}", "${ANDROID_SDK_ROOT}", *_STUDIO)),
    advice='sdkmanager "ndk;28.0.13004108" installs the one that upstream uses.',
    probe=version_from("Pkg.Revision"),
)
_PROTOC = {"windows": "protoc_win64", "macos": "protoc_mac_universal"}


def contribute(context: BuildContext) -> Contribution:
    level = 27 if "nnapi" in context.target.eps else 24  # NNAPI came with 27, and upstream's own packages are for 24
    return Contribution(
        flags=(
            *("--cmake_generator", "Ninja"),
            *("--android", "--android_abi", "arm64-v8a", "--android_api", str(level)),
            *("--android_sdk_path", context.sdk(ANDROID_SDK).folder),
            *("--android_ndk_path", context.sdk(NDK).folder),
        ),
        # Devices with 16 KB pages do not load libraries aligned to less.
        defines=linux.linker_flags(context, "-Wl,-z,max-page-size=16384"),
        sdks=(ANDROID_SDK, NDK),
        archives=(_PROTOC.get(context.host.os) or linux.host_protoc(context),),
    )


PLATFORM = Platform(
    name="android-arm64",
    os="android",
    arch="arm64",
    format="elf",
    build_hosts=("linux", "macos", "windows"),
    ci_runner="ubuntu-24.04",
    contribute=contribute,
    artifacts=(ArtifactRule("libonnxruntime.so"),),
)
