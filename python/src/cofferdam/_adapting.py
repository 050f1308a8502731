"""What the adapters share."""

import errno

from ._results import Result


def for_model(result: Result) -> str:
    """Cofferdam's own lines about a command that failed, so that a model need not guess at a refusal."""
    return "" if result.success else "".join(f"cofferdam: {notice.message}\n" for notice in result.notices)


def as_permission_error(error: OSError) -> OSError:
    """The frameworks know only that error for a path that may not be changed."""
    if error.errno not in (errno.EROFS, errno.EBUSY):
        return error
    return PermissionError(errno.EACCES, error.strerror, error.filename)
