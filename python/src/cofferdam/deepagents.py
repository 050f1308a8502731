"""A session as a backend of deepagents: `create_deep_agent(backend=CofferdamSandbox(session))`."""

import errno
import posixpath

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from . import Session
from ._adapting import as_permission_error, for_model

__all__ = ["CofferdamSandbox"]

_NAMES = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
}


def _name_of(error: OSError) -> str:
    return _NAMES.get(as_permission_error(error).errno or 0, str(error))


def _is_valid(path: str) -> bool:
    return posixpath.isabs(path) and "\0" not in path


class CofferdamSandbox(BaseSandbox):
    """The session stays its caller's to close. deepagents' own file tools need `python3` in the sandbox."""

    def __init__(self, session: Session, *, timeout: float | None = 120) -> None:
        self.session = session
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self.session.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        limit = self._timeout if timeout is None else timeout or None
        result = self.session.run(command, timeout=limit, merge_output=True)
        output = result.stdout.decode(errors="replace") + for_model(result)
        return ExecuteResponse(output, result.exit_code, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path, "invalid_path")
        try:
            self.session.write_file(path, content)
        except OSError as error:
            return FileUploadResponse(path, _name_of(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, self.session.read_file(path))
        except OSError as error:
            return FileDownloadResponse(path, error=_name_of(error))
