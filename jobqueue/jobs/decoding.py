"""From a stored body back to a job."""

from typing import Any

from pydantic import ValidationError

from jobqueue.jobs.definition import Definition, registry
from jobqueue.model.body import Body, UnreadableBody, read_header
from jobqueue.model.masking import Secrets


def definition_for(header: bytes) -> Definition:
    name, _ = read_header(header)
    if name not in registry:
        raise UnreadableBody(
            f"this worker has no job named {name!r}; start it with the module that defines the "
            "class, or add the name to a class's job_aliases"
        )
    return registry[name]


def decode(raw: bytes) -> Any:
    """The `Job`. Raises `UnreadableBody` or `CorruptBody`, with a message that holds no secrets."""
    definition = definition_for(raw.partition(b"\n")[0])
    body = Body.read(raw)
    try:
        job = definition.codec.load(raw.split(b"\n", 2)[2])
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        # A validator's own message may quote the value.
        problems = Secrets(body.secrets()).mask(problems)
        raise UnreadableBody(f"its payload does not fit {definition.name} ({problems})") from None
    except Exception as error:
        raise UnreadableBody(
            f"validating {definition.name} raised {type(error).__name__}"
        ) from None
    return job
