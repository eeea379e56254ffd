"""Finding a user's project: the one loader behind `--app` and `--factory`."""

from __future__ import annotations

import sys
import sysconfig
from importlib import import_module, invalidate_caches
from inspect import signature
from pathlib import Path
from traceback import extract_tb
from typing import TYPE_CHECKING

from agent_runtime.core.errors import AgentError, ConfigError

if TYPE_CHECKING:
    from agent_runtime.agent import Agent


def load(spec: str, folder: Path | None = None) -> object:
    """Import `module:name` or `file.py:name`, looking first in `folder` or the present one."""
    place, _, name = spec.rpartition(":")
    root = (folder or Path.cwd()).resolve()
    module_name = place
    if place.lower().endswith(".py"):
        file = root / place
        if not file.is_file():
            raise ConfigError(f"There is no file {file}. Check the path in {spec!r}.")
        root, module_name = file.parent.resolve(), file.stem
    if not (name.isidentifier() and all(module_name.split("."))):
        raise ConfigError(f"{spec!r} names nothing. Write module:name or file.py:name.")
    # Some other project's app.py may be importable from here, with a store of its own.
    if module_name == "app" and not _holds(root, "app"):
        raise _missing(module_name, root)
    _enter(root)
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if f"{module_name}.".startswith(f"{error.name}."):
            raise _missing(module_name, root) from None
        raise ConfigError(f"{place} imports {error.name}, which is missing. Install it.") from error
    except SyntaxError as error:
        raise ConfigError(f"{error.filename}, line {error.lineno}: {error.msg}.") from error
    except AgentError:
        raise
    except Exception as error:
        raise _broken(error) from error
    if not hasattr(module, name):
        raise ConfigError(f"{module.__file__} does not define `{name}`. Add it, or name another.")
    return getattr(module, name)


def load_agent(spec: str, folder: Path | None = None) -> Agent:
    """The agent that `spec` names, or that the function it names returns."""
    from agent_runtime.agent import Agent

    found = load(spec, folder)
    try:
        agent = found() if callable(found) and _needs_no_arguments(found) else found
    except AgentError:
        raise
    except Exception as error:
        raise _broken(error) from error
    if not isinstance(agent, Agent):
        raise ConfigError(f"{spec} must be an Agent, or a function of no arguments that gives one.")
    return agent


def example_folder() -> Path:
    """The refund agent: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "example" if (package / "example").is_dir() else package.parent


def _needs_no_arguments(function: object) -> bool:
    try:
        signature(function).bind()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True


def _missing(module_name: str, root: Path) -> ConfigError:
    return ConfigError(
        f"There is no {module_name.replace('.', '/')}.py in {root}. Run this in your project's "
        "folder, or start a project with `agent-runtime init DIR`."
    )


def _broken(error: Exception) -> ConfigError:
    """Names the last line of the project's own code that ran, and none of a library's."""
    libraries = (str(Path(__file__).parent), sysconfig.get_path("stdlib"), "<")
    frames = extract_tb(error.__traceback__)
    own = [f for f in frames if not (f.filename.startswith(libraries) or "-packages" in f.filename)]
    last = (own or frames)[-1]
    return ConfigError(f"{last.filename}, line {last.lineno}: {type(error).__name__}: {error}")


def _holds(root: Path, name: str) -> bool:
    return (root / f"{name}.py").is_file() or (root / name / "__init__.py").is_file()


def _enter(root: Path) -> None:
    """Put `root` first on the path, and forget another project's modules of the same names."""
    sys.path[:] = [str(root), *(entry for entry in sys.path if entry != str(root))]
    invalidate_caches()
    names = {entry.stem for entry in root.iterdir()} if root.is_dir() else set()
    for name in (names & set(sys.modules)) - {*sys.stdlib_module_names, "__main__", __package__}:
        file = Path(getattr(sys.modules[name], "__file__", None) or "").resolve()
        if _holds(root, name) and file not in (root / f"{name}.py", root / name / "__init__.py"):
            for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[loaded]
