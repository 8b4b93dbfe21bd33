"""Upstream's unchanged C#, compiled once, and the .NET SDK with a local feed."""

import os
import zipfile
from pathlib import Path

from helpers import LASTING_CACHE, need_linux_x64, run
from real_packages import dotnet_home
from selector_rig import csc

from multiep.core.files import atomic, short_digest
from multiep.core.locks import locked
from multiep.core.options import MANAGED

ASSEMBLY = "Microsoft.ML.OnnxRuntime.dll"
_QUIET = (
    "DOTNET_CLI_TELEMETRY_OPTOUT",
    "DOTNET_NOLOGO",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT",
    "MSBUILDDISABLENODEREUSE",
)


def _compiled(name, key, *arguments):
    """An assembly in the lasting cache. `key` is all that it depends on."""
    folder = LASTING_CACHE / "test-packages" / f"assembly-{short_digest(name, key, dotnet_home())}"
    with locked(folder):
        if not folder.is_dir():
            with atomic(folder) as scratch:
                scratch.mkdir()
                csc(scratch / name, *arguments)
    return folder / name


def managed_assembly(source):
    """The managed half of ONNX Runtime, from upstream's tree."""
    version = Path("version.cs")
    version.write_text('[assembly: System.Reflection.AssemblyVersion("1.26.0")]')
    code = sorted((source / "csharp/src/Microsoft.ML.OnnxRuntime").rglob("*.shared.cs"))
    assembly = _compiled(ASSEMBLY, [source, version.read_text()], "-t:library", "-unsafe", *code, version)
    version.unlink()
    return assembly


def program_using(assembly, code):
    return _compiled("app.dll", [assembly, code.read_text()], "-warnaserror", f"-r:{assembly}", code)


def sdk_with_feed(assembly):
    """Returns a function that runs `dotnet`. It restores from ./feed alone, which gets the managed package."""
    need_linux_x64()
    home, here = dotnet_home(), Path.cwd()
    folders = {"DOTNET_ROOT": home, "DOTNET_CLI_HOME": here / "home", "NUGET_PACKAGES": here / "restored"}
    environment = {**os.environ, **dict.fromkeys(_QUIET, "1"), **{key: str(path) for key, path in folders.items()}}
    environment |= {"DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "true", "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false"}
    with zipfile.ZipFile(f"feed/{MANAGED}.1.26.0.nupkg", "w") as package:
        package.write(assembly, f"lib/net8.0/{ASSEMBLY}")
        metadata = f"<id>{MANAGED}</id><version>1.26.0</version><authors>a</authors><description>a</description>"
        package.writestr(f"{MANAGED}.nuspec", f"<package><metadata>{metadata}</metadata></package>")
    Path("nuget.config").write_text(
        '<configuration><packageSources><clear/><add key="a" value="feed"/></packageSources></configuration>'
    )

    def call(*words, succeeds=True):
        done = run(home / "dotnet", *words, env=environment)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout

    return call


def project(name, *items, code=None):
    """A program with that code, or with none a library."""
    settings = "<TargetFramework>net8.0</TargetFramework><UseAppHost>false</UseAppHost><NuGetAudit>false</NuGetAudit>"
    settings += "<UseSharedCompilation>false</UseSharedCompilation>" + "<OutputType>Exe</OutputType>" * bool(code)
    Path(name).mkdir(exist_ok=True)
    content = f"<PropertyGroup>{settings}</PropertyGroup><ItemGroup>{''.join(items)}</ItemGroup>"
    Path(name, f"{name}.csproj").write_text(f'<Project Sdk="Microsoft.NET.Sdk">{content}</Project>', encoding="utf-8")
    Path(name, "a.cs").write_text(code or "public class A {}")


def reference(package, more=""):
    return f'<PackageReference Include="{package}" Version="1.26.0" {more}/>'
