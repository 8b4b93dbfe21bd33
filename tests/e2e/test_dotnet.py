"""Our NuGet packages in real .NET projects. The managed half is compiled from upstream's own C#."""

import os
import re
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, compile_dll, found, need_linux_x64, run
from real_packages import conda_tools, dotnet_home, files, link_into, unpacked
from selector_rig import under_wine

from multiep import api
from multiep.core.options import MANAGED
from multiep.run import builtin_models

pytestmark = pytest.mark.network
OURS = "Société.Ort"
EXPECTED = "CPU: " + " ".join(f"{value:g}" for value in builtin_models.DENSE.expected)


@pytest.fixture
def dotnet(tmp_path, source):
    need_linux_x64()
    home = dotnet_home()
    quiet = (
        "DOTNET_CLI_TELEMETRY_OPTOUT",
        "DOTNET_NOLOGO",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT",
        "MSBUILDDISABLENODEREUSE",
    )
    folders = {"DOTNET_ROOT": home, "DOTNET_CLI_HOME": tmp_path / "home", "NUGET_PACKAGES": tmp_path / "restored"}
    environment = {**os.environ, **dict.fromkeys(quiet, "1"), **{key: str(path) for key, path in folders.items()}}
    environment |= {"DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "true", "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false"}

    def call(*words, succeeds=True):
        done = run(home / "dotnet", *words, env=environment)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout

    options = api.PackageOptions(id=OURS, description='<a> & "é"')
    api.package(
        unpacked("node"),
        targets=["linux-x64", "win-x64-dml"],
        skip_smoke=True,
        formats=["nupkg"],
        out="feed",
        packaging=options,
    )
    Path("version.cs").write_text('[assembly: System.Reflection.AssemblyVersion("1.26.0")]')
    code = [*(source / "csharp/src/Microsoft.ML.OnnxRuntime").rglob("*.shared.cs"), "version.cs"]
    references = [f"-r:{path}" for path in home.glob("packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll")]
    assembly = "Microsoft.ML.OnnxRuntime.dll"
    call(*home.glob("sdk/*/Roslyn/bincore/csc.dll"), "-t:library", "-unsafe", f"-out:{assembly}", *references, *code)
    with zipfile.ZipFile(f"feed/{MANAGED}.1.26.0.nupkg", "w") as package:
        package.write(assembly, f"lib/net8.0/{assembly}")
        metadata = f"<id>{MANAGED}</id><version>1.26.0</version><authors>a</authors><description>a</description>"
        package.writestr(f"{MANAGED}.nuspec", f"<package><metadata>{metadata}</metadata></package>")
    Path(assembly).unlink()
    Path("nuget.config").write_text(
        '<configuration><packageSources><clear/><add key="a" value="feed"/></packageSources></configuration>'
    )
    Path("m.onnx").write_bytes(builtin_models.DENSE.encoded())
    return call


def project(name, *items, program=True):
    settings = "<TargetFramework>net8.0</TargetFramework><UseAppHost>false</UseAppHost><NuGetAudit>false</NuGetAudit>"
    settings += "<UseSharedCompilation>false</UseSharedCompilation>" + "<OutputType>Exe</OutputType>" * program
    Path(name).mkdir(exist_ok=True)
    content = f"<PropertyGroup>{settings}</PropertyGroup><ItemGroup>{''.join(items)}</ItemGroup>"
    Path(name, f"{name}.csproj").write_text(f'<Project Sdk="Microsoft.NET.Sdk">{content}</Project>', encoding="utf-8")
    example = re.search(
        r"```csharp\n(.*?)```", (ROOT / "docs/ship-to-dotnet.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    Path(name, "a.cs").write_text(example if program else "public class A {}")


def reference(package, more=""):
    return f'<PackageReference Include="{package}" Version="1.26.0" {more}/>'


def test_the_manuals_program_runs_directly_and_through_a_library_and_is_published(dotnet):
    project("direct", reference(OURS))
    said = dotnet("run", "--project", "direct", "--", Path("m.onnx").resolve())
    assert EXPECTED in said
    assert "DirectML is not available" in said
    assert "CUDA is not available" in said

    project("library", reference(OURS), program=False)
    project("indirect", '<ProjectReference Include="../library/library.csproj"/>')
    assert EXPECTED in dotnet("run", "--project", "indirect", "--", Path("m.onnx").resolve())
    dotnet("publish", "indirect", "-r", "win-x64", "--self-contained", "false", "-o", "published")
    assert {"onnxruntime.dll", "DirectML.dll", "Microsoft.ML.OnnxRuntime.dll"} < {
        path.name for path in Path("published").iterdir()
    }
    assert found("published", target="win-x64-dml", self_contained=True) == []


def test_a_second_core_is_a_build_error_also_through_a_library(dotnet):
    for name, target in (("Rival", "win-x64"), ("Friend", "osx-arm64")):
        api.package(
            unpacked("node"),
            targets=[target],
            skip_smoke=True,
            formats=["nupkg"],
            out="feed",
            packaging=api.PackageOptions(id=name),
        )
    project("library", reference(OURS), program=False)
    library = '<ProjectReference Include="../library/library.csproj"/>'
    project("app", library, reference("Rival", 'ExcludeAssets="build;buildTransitive"'))
    assert f"error MULTIEP001: {OURS} and Rival both ship" in dotnet("build", "app", succeeds=False)
    project("app", library, reference("Rival", 'ExcludeAssets="all"'), reference("Friend"))
    dotnet("build", "app")


@pytest.mark.parametrize(
    ("file", "settings", "item"),
    [
        ("a.csproj", "<TargetFrameworkIdentifier>.NETFramework</TargetFrameworkIdentifier>", "None"),
        ("a.vcxproj", "", "ReferenceCopyLocalPaths"),
    ],
)
def test_msbuild_gives_framework_and_cpp_projects_the_dlls(dotnet, file, settings, item):
    """Their SDKs exist on Windows only, so these projects have just the properties that those would set."""
    zipfile.ZipFile(next(Path("feed").glob("Soci*.nupkg"))).extractall("ours")
    imports = "".join(f'<Import Project="ours/build/*.{kind}"/>' for kind in ("props", "targets"))
    targets = '<Target Name="PrepareForBuild"/><Target Name="CoreCompile" DependsOnTargets="PrepareForBuild">'
    targets += f'<Message Importance="high" Text="@({item})"/></Target>'

    def build(*words, items="", succeeds=True):
        Path(file).write_text(
            f"<Project><PropertyGroup>{settings}</PropertyGroup><ItemGroup>{items}</ItemGroup>{imports}{targets}</Project>"
        )
        return dotnet("msbuild", file, "-t:CoreCompile", *words, succeeds=succeeds)

    assert re.findall(r"win-x64/native/(\w+)\.dll", build()) == ["DirectML", "onnxruntime"]
    assert "MULTIEP002" in build("-p:PlatformTarget=x86", succeeds=False)
    assert "MULTIEP001" in build(items='<None Include="other/onnxruntime.dll" Link="onnxruntime.dll"/>', succeeds=False)


def test_the_default_framework_program_gets_the_64_bit_dlls(dotnet):
    """The real SDK decides, from the two properties that it sets for such a program on Windows alone."""
    zipfile.ZipFile(next(Path("feed").glob("Soci*.nupkg"))).extractall("ours")
    settings = "<TargetFramework>net48</TargetFramework><OutputType>Exe</OutputType>"
    settings += "<_UsingDefaultRuntimeIdentifier>true</_UsingDefaultRuntimeIdentifier>"
    settings += "<RuntimeIdentifier>win7-x86</RuntimeIdentifier>"
    Path("obj/Debug/net48").mkdir(parents=True)
    parts = ['Sdk.props" Sdk="Microsoft.NET.Sdk', "ours/build/*.props", 'Sdk.targets" Sdk="Microsoft.NET.Sdk']
    first, *others = (f'<Import Project="{part}"/>' for part in (*parts, "ours/build/*.targets"))
    # In place of the steps that need .NET Framework's reference assemblies.
    targets = '<Target Name="PrepareForBuild"/><Target Name="CoreCompile" DependsOnTargets="PrepareForBuild">'
    targets += (
        "<Message Importance=\"high\" Text=\"$(PlatformTarget) @(None->WithMetadataValue('Visible', 'false'))\"/>"
    )

    def build(*words, items="", succeeds=True):
        own = f"<PropertyGroup>{settings}</PropertyGroup><ItemGroup>{items}</ItemGroup>"
        Path("a.csproj").write_text(f"<Project>{first}{own}{''.join(others)}{targets}</Target></Project>")
        return dotnet("msbuild", "a.csproj", "-t:CoreCompile", *words, succeeds=succeeds)

    assert re.search(r"AnyCPU .*win-x64/native/onnxruntime\.dll", build())
    assert "turn Prefer32Bit off" in build("-p:Prefer32Bit=true", succeeds=False)
    other = '<NativeCopyLocalItems Include="a.dll" PathInPackage="runtimes/win7-x86/native/a.dll"/>'
    assert "have made this program 32-bit" in build(items=other, succeeds=False)


def test_a_vendor_library_finds_its_parts_on_windows_with_no_runtime_identifier(dotnet):
    """The stand-in opens its part as cuDNN does, by name alone. Windows' own .NET runs the program, under Wine."""
    folder = link_into(Path("libraries").absolute(), files("cpu-win", "onnxruntime.dll"))
    opener = 'void *LoadLibraryA(const char *); int answer(void) { return !!LoadLibraryA("cudnn_graph64_9.dll"); }'
    compile_dll(folder / "cudnn64_9.dll", code=opener)
    compile_dll(folder / "cudnn_graph64_9.dll")
    named = 'const char *release = "1.26.0"; int answer(void); int GetProvider(void) { return answer(); }'
    compile_dll(folder / "onnxruntime_providers_cuda.dll", folder / "cudnn64_9.dll", code=named)
    link_into(folder, files("cpu-win", "onnxruntime_providers_shared.dll"))
    api.package(
        folder,
        targets=["win-x64-cuda"],
        skip_smoke=True,
        formats=["nupkg"],
        out="feed",
        packaging=api.PackageOptions(id="Gpu"),
        with_vendor=True,
        accept_licenses=["nvidia"],
        ignore=["missing-runtime-library", "provider-not-enabled"],
    )
    project("app", reference("Gpu.WithVendor"))
    imported = '[System.Runtime.InteropServices.DllImport("cudnn64_9")] static extern int answer();'
    Path("app/a.cs").write_text(f"class A {{ {imported} static void Main() {{ System.Console.Write(answer()); }} }}")
    windows_dotnet = under_wine(next(conda_tools("dotnet-runtime=8", platform="win-64").rglob("dotnet.exe")))

    def finds_its_part(*words):
        said = dotnet("build", "app", "-o", "built", *words)
        return windows_dotnet("Z:" + str(Path("built/app.dll").absolute())) == "1", "MULTIEP004" in said

    assert finds_its_part() == (True, False)
    assert Path("built/runtimes/win-x64/native/cudnn_graph64_9.dll").is_file()
    assert finds_its_part("-p:LangVersion=8.0") == (False, True)
