"""What the runtime raises: misuse and broken infrastructure. Expected outcomes are values.

A message says what happened and what to do next, and holds no customer text.
"""


class AgentError(Exception):
    """The base of every error that the runtime raises."""


class ConfigError(AgentError):
    """A tool, policy, model, store or file is set up wrongly."""


class InvalidInput(AgentError):
    """An id, a message or an argument is malformed or past a limit."""


class NotFound(AgentError):
    """No such conversation, plan or action."""


class Forbidden(AgentError):
    """It belongs to another user, or a customer tried to review their own case."""


class Conflict(AgentError):
    """The request does not fit the present state: a replaced plan, a reused key."""


class StoreError(AgentError):
    """The store refuses to work, or holds something that cannot be read."""


class StoreUnavailable(StoreError):
    """The store did not answer. A commit that raised this may or may not have been applied."""


class ModelError(AgentError):
    """The model could not be reached, or gave nothing usable."""


class ContextOverflow(ModelError):
    """The prompt is longer than the model accepts."""


class OutputError(ModelError):
    """The model answered, but refused or stayed invalid through every try."""
