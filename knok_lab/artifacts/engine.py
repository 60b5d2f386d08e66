"""Runs artifacts."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from knok_lab.artifacts.artifact import Artifact
from knok_lab.compiler.binary import NativeBinary, iree_version
from knok_lab.compiler.targets import KINDS
from knok_lab.ir.errors import (
    ArgumentError,
    MissingArtifactVariant,
    unknown_choice,
    without_library_frames,
)
from knok_lab.ir.nodes import unflatten
from knok_lab.locks import new_lock
from knok_lab.runtime.calls import Run, bind, load, make_call, shortcut_of, updater

if TYPE_CHECKING:
    from knok_lab.runtime.executable import Executable
    from knok_lab.runtime.native.executable import NativeExecutable

_DRIVERS = tuple(dict.fromkeys(driver for kind in KINDS.values() for driver in kind.drivers))


class _Loaded(NamedTuple):
    executable: Executable | NativeExecutable
    update: Run
    shortcut: Callable[..., Any]


class Engine:
    """Runs artifacts with one driver. It loads each once, and may be shared between threads."""

    @without_library_frames
    def __init__(self, driver: str | None = None) -> None:
        self.driver_name = driver or _DRIVERS[0]
        if self.driver_name not in _DRIVERS:
            raise unknown_choice("driver", driver, _DRIVERS)
        self._loaded: WeakKeyDictionary[Artifact, _Loaded] = WeakKeyDictionary()
        self._lock = new_lock()

    def __repr__(self) -> str:
        return f"<Engine {self.driver_name}>"

    def executable(self, artifact: Artifact) -> Executable | NativeExecutable:
        return self._loaded_form(artifact).executable

    def _loaded_form(self, artifact: Artifact) -> _Loaded:
        if not isinstance(artifact, Artifact):
            hint = "Pass g.compile(), or Artifact.load(path)."
            raise ArgumentError(f"an engine runs an artifact, not {artifact!r}", hint)
        with self._lock:
            if artifact not in self._loaded:
                executable = self._load(artifact)
                update = updater(executable, artifact.signature.writes)
                shortcut = shortcut_of(executable, artifact.layout)
                self._loaded[artifact] = _Loaded(executable, update, shortcut)
            return self._loaded[artifact]

    def _load(self, artifact: Artifact) -> Executable | NativeExecutable:
        variants = {variant.driver: variant for variant in artifact.variants}
        if self.driver_name not in variants:
            raise MissingArtifactVariant(artifact.function_name, self.driver_name, list(variants))
        variant = variants[self.driver_name]
        if isinstance(variant.binary, NativeBinary):
            return load(variant.binary.for_this_system(), self.driver_name)
        if variant.iree_version != iree_version() or variant.binary.is_for_other_device:
            from knok_lab.artifacts.building import rebuild  # only this needs the compiler

            variant = rebuild(variant)
        return load(variant.binary, self.driver_name)

    @without_library_frames
    def run(self, artifact: Artifact, /, *args: Any, **kwargs: Any) -> Any:
        """Call the artifact's variant for this driver, as its graph would be called."""
        loaded, signature = self._loaded_form(artifact), artifact.signature
        if not kwargs and (result := loaded.shortcut(*args)) is not NotImplemented:
            return result
        arrays, _ = bind(signature, args, kwargs)
        results = make_call(loaded.update, arrays, signature, args, kwargs)
        return unflatten(artifact.layout, results)
