"""The smoke test's result."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

State: TypeAlias = Literal["ran", "loaded", "not-run", "failed"]


@dataclass(frozen=True)
class ProviderResult:
    name: str
    state: State
    reason: str | None = None


@dataclass(frozen=True)
class SmokeResult:
    version: str | None
    runner: str | None
    providers: tuple[ProviderResult, ...]

    @property
    def ok(self) -> bool:
        """Nothing failed. Only a provider's state says that something ran."""
        return all(provider.state != "failed" for provider in self.providers)

    def to_json(self) -> dict[str, Any]:
        providers = [asdict(provider) for provider in self.providers]
        return {
            "schema": 1,
            "ok": self.ok,
            "version": self.version,
            "runner": self.runner,
            "providers": providers,
            "plugins": [],
        }

    def to_text(self) -> str:
        return "\n".join(
            f"{each.name}: {each.state.replace('-', ' ')}{f' ({each.reason})' if each.reason else ''}"
            for each in self.providers
        )
