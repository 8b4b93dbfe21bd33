"""The audit's result, as data, JSON and text."""

from dataclasses import asdict, dataclass
from typing import Any

from multiep.inspect.facts import Binary
from multiep.inspect.findings import Finding, Requirement


@dataclass(frozen=True)
class Inspection:
    files: dict[str, Binary]  # by their paths in the bundle
    requires: tuple[Requirement, ...]
    findings: tuple[Finding, ...]
    ignored: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "ok": self.ok,
            "files": [_file_json(path, binary) for path, binary in self.files.items()],
            "requires": [{**asdict(each), "libraries": list(each.libraries)} for each in self.requires],
            "findings": list(map(_finding_json, self.findings)),
            "ignored": list(map(_finding_json, self.ignored)),
        }

    def findings_text(self) -> str:
        return "\n".join(
            f"{each.severity} [{each.code}] {each.file}\n  {each.message}\n  Fix: {each.fix}" for each in self.findings
        )

    def to_text(self) -> str:
        errors = sum(finding.severity == "error" for finding in self.findings)
        counts = f"errors: {errors}, warnings: {len(self.findings) - errors}, ignored: {len(self.ignored)}"
        files = [line for path, binary in self.files.items() for line in _file_lines(path, binary)]
        needs = [f"  {each.name}: {', '.join(each.libraries)}" for each in self.requires]
        sections = (
            f"{'OK' if self.ok else 'FAILED'} (binaries: {len(self.files)}, {counts})",
            self.findings_text(),
            "\n".join(["Files:", *files]) if files else "",
            "\n".join(["The machine must supply:", *needs]) if needs else "",
        )
        return "\n\n".join(filter(None, sections))


def _finding_json(finding: Finding) -> dict[str, str]:
    return {"code": finding.code, "severity": finding.severity, **asdict(finding)}


def _imports(binary: Binary, *, delayed: bool) -> list[str]:
    return [each.name for each in binary.imports if each.delayed == delayed]


def _file_json(path: str, binary: Binary) -> dict[str, Any]:
    code = binary.gpu_code
    return {
        "path": path,
        "format": binary.format,
        "arch": binary.arch,
        "version": binary.version,
        "gpu_code": {"sass": list(code.sass), "ptx": list(code.ptx)} if code else None,
        "imports": _imports(binary, delayed=False),
        "delay_imports": _imports(binary, delayed=True),
    }


def _file_lines(path: str, binary: Binary) -> list[str]:
    # Windows binaries import dozens of API sets, which say nothing to a reader; the JSON has them.
    imports = [name for name in _imports(binary, delayed=False) if not name.lower().startswith(("api-ms-", "ext-ms-"))]
    code = binary.gpu_code
    details = {
        "imports": imports,
        "delay-loads": _imports(binary, delayed=True),
        "GPU code (SASS)": code.sass if code else (),
        "GPU code (PTX)": code.ptx if code else (),
    }
    head = f"  {path}  ({', '.join(filter(None, (binary.format, binary.arch, binary.version)))})"
    return [head, *(f"    {title}: {', '.join(names)}" for title, names in details.items() if names)]
