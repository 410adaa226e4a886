"""What can go wrong in a guest. Each message is one line of printable text."""


def printable(text: str) -> str:
    """Much of what is quoted comes from the other side, and ends up on a terminal."""
    return "".join(c if c.isprintable() else "?" for c in text)


class SdkError(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class UsageError(SdkError):
    """An argument cannot be used, or no verifier is pinned."""


class SourceError(SdkError):
    """This machine has no source of evidence, or the source failed."""


class UnreachableError(SdkError):
    """No decision arrived. That says nothing about this guest, and a later attempt may succeed."""


class RejectedError(SdkError):
    """The verifier judged this guest, and said no."""

    def __init__(self, reasons: tuple[str, ...]) -> None:
        super().__init__(f"the verifier rejected this guest: {'; '.join(reasons)}")
        self.reasons = reasons


class ForgedReplyError(SdkError):
    """The reply is not the pinned verifier's answer to this request."""


class LayoutError(SdkError):
    """The cores or memory that the guest sees are not those attested."""
