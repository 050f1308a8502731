"""The sandbox `cofferdam` for Inspect. Each sample gets a session of its own, in a new folder."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self, Unpack, cast, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from . import AsyncSession, Error, Options
from ._adapting import as_permission_error, for_model
from ._options import encode

__all__ = ["CofferdamConfig", "CofferdamSandboxEnvironment"]


class CofferdamConfig(BaseModel, frozen=True):
    """For `sandbox=("cofferdam", CofferdamConfig.of(memory="1g"))`. A settings file's path can stand in its place."""

    options: dict[str, Any] = {}

    @classmethod
    def of(cls, **options: Unpack[Options]) -> Self:
        return cls(options=encode(options))

    def __hash__(self) -> int:
        return hash(tuple(sorted(self.options)))


@contextlib.contextmanager
def in_inspects_terms() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if error.kind == "invalid_input":
            raise ValueError(str(error)) from error
        raise SandboxUnavailableError(str(error)) from error
    except OSError as error:
        raise as_permission_error(error) from None


async def start_in(folder: Path, options: Options) -> AsyncSession:
    """Inspect installs its editor and its lasting shell in /var/tmp, so a sample gets one, where it can have mounts."""
    project, var_tmp = folder / "sample", folder / "var-tmp"
    project.mkdir()
    var_tmp.mkdir()
    session = AsyncSession(project, **options)
    mounts = filter(None, [os.environ.get("SANDBOX_MOUNTS"), f"{var_tmp}:/var/tmp:rw"])
    session._variables["SANDBOX_MOUNTS"] = ",".join(mounts)
    try:
        return await session.start()
    except Error as error:
        if error.kind != "unenforceable":
            raise
    return await AsyncSession(project, **options).start()


@sandboxenv(name="cofferdam")
class CofferdamSandboxEnvironment(SandboxEnvironment):
    def __init__(self, session: AsyncSession, folder: tempfile.TemporaryDirectory[str]) -> None:
        super().__init__()
        self.session = session
        self._folder = folder
        self._own_names: list[str] | None = None

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return CofferdamConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        # A journal and a package cache would outlast the folder that they belong to.
        options: dict[str, Any] = {"track": False, "fresh": True}
        if isinstance(config, CofferdamConfig):
            options |= config.options
        elif isinstance(config, str):
            options["settings"] = config
        elif config is not None:
            raise TypeError(f"Cofferdam takes a CofferdamConfig or a settings file, and not {type(config).__name__}")
        folder = tempfile.TemporaryDirectory(prefix="cofferdam-sample-")
        try:
            return {"default": cls(await start_in(Path(folder.name), cast(Options, options)), folder)}
        except BaseException:
            folder.cleanup()
            raise

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            ours = environment.as_type(cls)
            with ours._folder:
                await ours.session.close()

    async def _require(self, user: str | None) -> None:
        if user is None:
            return
        if self._own_names is None:
            self._own_names = (await self.session.run("id -u; id -un")).stdout.decode(errors="replace").split()
        if user not in self._own_names:
            raise SandboxUserUnsupportedError(
                f"a Cofferdam sandbox has one user, and that is not {user!r}; on an engine, the option user chooses it"
            )

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        with in_inspects_terms():
            await self._require(user)
            result = await self.session.run(cmd, input=input, cwd=cwd, env=env, timeout=timeout, output_limit=limit)
        stdout, stderr = result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")
        said = for_model(result)
        if result.reason == "timeout":
            raise SandboxTimeoutError(said.strip(), truncated_output=stdout + stderr, reason="command")
        if result.reason in ("lost", "cancelled"):
            raise SandboxUnavailableError(said.strip() or "the sample's sandbox was closed")
        if result.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr)
        if result.exit_code == 126 and (result.reason == "denied" or f"cannot run {cmd[0]}" in said):
            raise PermissionError(errno.EACCES, said.strip(), cmd[0])
        return ExecResult(result.success, result.exit_code, stdout, stderr + said)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with in_inspects_terms():
            await self._require(user)
            await self.session.write_file(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        with in_inspects_terms():
            await self._require(user)
            try:
                content = await self.session.read_file(file, limit=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
            except OSError as error:
                if error.errno == errno.EFBIG:
                    raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
                raise
        return content.decode() if text else content

    def default_polling_interval(self) -> float:
        return 0.2
