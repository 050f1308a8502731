"""A workspace for Pydantic AI: `Agent(model, capabilities=[CofferdamWorkspace(".")])`.

An environment is a named session, so that its ref holds in another process too. It ends with `destroy`, or after 30
minutes without a process.
"""

import asyncio
import contextlib
import errno
import posixpath
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Unpack

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceBackend,
    WorkspaceCommand,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from . import AsyncSession, Error, FileInfo, Options
from ._adapting import as_permission_error, for_model
from ._options import PathLike
from ._requests import OUTPUT_LIMIT

__all__ = ["CofferdamBackend", "CofferdamWorkspace"]

PROVIDER = "cofferdam"
PREFIX = "pydantic-ai-"


def _entry(path: str, info: FileInfo) -> FileEntry:
    size = info.size if info.kind == "file" else None
    return FileEntry(name=info.name, path=path, is_dir=info.kind == "folder", size=size)


def _is_ours(ref: WorkspaceRef) -> bool:
    """A ref comes from a message history, and must not lead into one of the user's other sessions."""
    return ref.provider == PROVIDER and ref.id.startswith(PREFIX)


class CofferdamBackend:
    """Starts a session on first use, or joins the one that `ref` names."""

    def __init__(self, workspace: PathLike = ".", *, ref: WorkspaceRef | None = None, **options: Unpack[Options]):
        if ref is not None and not _is_ours(ref):
            raise ValueError(f"{ref} is not a workspace of Cofferdam's")
        self._workspace, self._ref, self._options = workspace, ref, options
        self._starting: asyncio.Task[AsyncSession] | None = None

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    async def _start(self) -> AsyncSession:
        name = self._ref.id if self._ref else PREFIX + uuid.uuid4().hex
        try:
            session = AsyncSession(self._workspace, name=name, existing=self._ref is not None, **self._options)
            await session.start()
        except BaseException:
            self._starting = None
            raise
        self._ref = self._ref or WorkspaceRef(provider=PROVIDER, id=name)
        return session

    @contextlib.asynccontextmanager
    async def _session(self) -> AsyncIterator[AsyncSession]:
        self._starting = self._starting or asyncio.create_task(self._start())
        try:
            # A caller who is cancelled meanwhile must not lose the ref.
            yield self._starting.result() if self._starting.done() else await asyncio.shield(self._starting)
        except Error as error:
            kind = {"invalid_input": ValueError, "busy": WorkspaceError, "io": WorkspaceError}.get(error.kind)
            raise (kind or WorkspaceUnavailableError)(str(error)) from error
        except OSError as error:
            raise as_permission_error(error) from None

    async def destroy(self) -> None:
        """Ends the session and all its processes. The project's files stay."""
        if self._ref or self._starting:
            with contextlib.suppress(WorkspaceUnavailableError):
                async with self._session() as session:
                    await session.close(stop=True)

    async def working_dir(self) -> str:
        async with self._session() as session:
            return session.workspace

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(command, cwd=".", shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if shell != isinstance(command, str):
            raise TypeError("a string needs shell=True, and a list of arguments shell=False")
        async with self._session() as session:
            result = await session.run(command, cwd=cwd, env=env, timeout=timeout)
        stdout, stderr = result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")
        said = for_model(result)
        if result.reason == "timeout":
            raise WorkspaceTimeoutError(said.strip(), stdout=stdout, stderr=stderr)
        if result.reason in ("lost", "cancelled"):
            raise WorkspaceUnavailableError(said.strip() or "the session was stopped")
        if result.truncated:
            message = "the command's output is over the limit of 16 MiB; send it to a file"
            raise WorkspaceOutputLimitError(message, limit=OUTPUT_LIMIT, stdout=stdout, stderr=stderr)
        return CommandResult(exit_code=result.exit_code, stdout=stdout, stderr=stderr + said)

    async def read_bytes(self, path: str) -> bytes:
        async with self._session() as session:
            return await session.read_file(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._session() as session:
            await session.write_file(path, data)

    async def stat(self, path: str) -> FileEntry:
        async with self._session() as session:
            return _entry(path, await session.stat(path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        async with self._session() as session:
            return [_entry(posixpath.join(path, info.name), info) for info in await session.list_folder(path)]

    async def make_dir(self, path: str) -> None:
        async with self._session() as session:
            await session.make_folder(path)

    async def remove(self, path: str) -> None:
        async with self._session() as session:
            # A link is removed itself, so only what leads to it is resolved.
            folder, name = posixpath.split(path)
            is_plain = name not in ("", ".", "..")
            real = posixpath.join(await session.resolve(folder), name) if is_plain else await session.resolve(path)
            if posixpath.commonpath([real, session.workspace]) == real:
                raise ValueError(f"{path} holds the working directory, which cannot be removed")
            await session.remove(real, recursive=True)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return False
            raise
        return True

    async def realpath(self, path: str) -> str:
        async with self._session() as session:
            return await session.resolve(path)


class CofferdamWorkspace(AbstractCapability[Any]):
    """Gives an agent's runs a sandbox on the project in `workspace`."""

    def __init__(self, workspace: PathLike = ".", **options: Unpack[Options]) -> None:
        super().__init__()
        self._workspace, self._options = posixpath.abspath(posixpath.expanduser(workspace)), options

    def get_workspace(self, ctx: RunContext[Any], *, ref: WorkspaceRef | None) -> WorkspaceBackend | None:
        if ref is not None and not _is_ours(ref):
            return None
        return CofferdamBackend(self._workspace, ref=ref, **self._options)
