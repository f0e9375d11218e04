"""The one exception that Kiln raises."""


class Error(RuntimeError):
    """The message names the cause, and the mend where there is one.

    `code` is "invalid_argument", "layout", "unavailable", "compile", "worker", "driver",
    "cache" or "not_cached".
    """

    __module__ = "kiln"

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code
