"""Which of the changelog's upgrade steps apply to an app, for `jobqueue doctor`.

It goes by the app's settings, its job classes and the text of its Python files. So it can name a
step that proves needless, and cannot see scripts, alerts or other services.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobqueue import settings
from jobqueue.jobs.definition import Definition, registry
from jobqueue.model.masking import is_secret_name

Sources = dict[Path, str]
Search = Callable[[Sources], Iterator[str]]
"""Yields the places where a step applies."""

_PLACES_SHOWN = 3
_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.DictComp, ast.GeneratorExp)


class Step(NamedTuple):
    title: str
    """As in the changelog."""
    remedy: str
    search: Search


def steps_that_apply() -> Iterator[str]:
    """Call it once the app has been imported."""
    sources = _sources()
    for step in STEPS:
        if places := list(dict.fromkeys(step.search(sources))):
            more = len(places) - _PLACES_SHOWN
            where = ", ".join(places[:_PLACES_SHOWN]) + (f" and {more} more" if more > 0 else "")
            yield f"{step.title} ({where}): {step.remedy}"


def _sources() -> Sources:
    """The packages that define jobs, and whatever else the app has imported from this folder."""
    here = Path.cwd()
    with_jobs = {each.job_class.__module__.partition(".")[0] for each in registry.values()}
    paths = set[Path]()
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        if name.partition(".")[0] == "jobqueue":
            continue
        if name in with_jobs:
            for folder in attributes.get("__path__", ()):
                paths.update(Path(folder).rglob("*.py"))
        path = Path(attributes.get("__file__") or "")
        is_local = path.is_relative_to(here) and not _is_installed(path)
        if path.suffix == ".py" and (is_local or name in with_jobs):
            paths.add(path)
    paths = {path.relative_to(here) if path.is_relative_to(here) else path for path in paths}
    return {path: path.read_text(errors="replace") for path in sorted(paths) if path.is_file()}


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(Path(each, "lib")) for each in (sys.prefix, sys.base_prefix))


def _in_text(pattern: str) -> Search:
    def search(sources: Sources) -> Iterator[str]:
        for path, text in sources.items():
            for number, line in enumerate(text.split("\n"), 1):
                if re.search(pattern, line):
                    yield f"{path}:{number}"

    return search


def _in_functions(find: Callable[[ast.FunctionDef | ast.AsyncFunctionDef], list[int]]) -> Search:
    def search(sources: Sources) -> Iterator[str]:
        for path, text in sources.items():
            with suppress(SyntaxError):  # The app cannot have imported such a file.
                for node in ast.walk(ast.parse(text)):
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                        yield from (f"{path}:{line}" for line in find(node))

    return search


def _in_classes(applies: Callable[[Definition], object]) -> Search:
    return lambda _: (each.name for each in registry.values() if each.is_runnable and applies(each))


def _in_setting(name: str, pattern: str) -> Search:
    def search(_: Sources) -> Iterator[str]:
        if (value := getattr(settings.current(), name)) and re.search(pattern, str(value)):
            yield f"the setting {name}"

    return search


def _called(node: ast.AST | None) -> str | None:
    """The last name of what a call calls: `step` for `self.step(...)`."""
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None


def _repeated_steps(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[int]:
    names = {
        node: node.args[0].value
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and _called(node) in ("step", "astep")
        if node.args and isinstance(node.args[0], ast.Constant)
    }
    loops = [node for node in ast.walk(function) if isinstance(node, _LOOPS)]
    in_loops = {node for loop in loops for node in ast.walk(loop)}
    written = list(names.values())
    return [
        call.lineno for call, name in names.items() if call in in_loops or written.count(name) > 1
    ]


def _returned_work(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[int]:
    is_task = any(re.search(r"\btask\b", ast.unparse(each)) for each in function.decorator_list)
    if function.name != "handle" and not is_task:
        return []
    classes = [each.job_class for each in registry.values()]
    work = {"chain", "batch", "job", "adispatch"}
    work |= {each.__name__ for each in classes if not hasattr(each, "__function__")}
    return [
        node.lineno
        for node in ast.walk(function)
        if isinstance(node, ast.Return)
        if _called(node.value) in work or isinstance(node.value, ast.GeneratorExp)
    ]


def _has_secret_name(definition: Definition) -> bool:
    return any(
        is_secret_name(name) and not re.search(r"Secret|'(int|float|bool)'", repr(field.annotation))
        for name, field in definition.job_class.__pydantic_fields__.items()
    )


STEPS = [
    Step(
        "Step names",
        "a name that comes twice in one run fails the job. Put what differs in the name.",
        _in_functions(_repeated_steps),
    ),
    Step(
        "Returned work",
        "a job fails if it returns work that it never started. Dispatch, await or loop over it.",
        _in_functions(_returned_work),
    ),
    Step(
        "Secret names",
        "text under such a name is masked, and no search finds it. Search by another field. "
        "If ordered_by has such a field, first let its jobs end.",
        _in_classes(_has_secret_name),
    ),
    Step(
        "Unknown outcomes",
        "`retry all` leaves such jobs. Retry them by id, or with --reason outcome_unknown.",
        _in_classes(lambda each: not each.option("idempotent")),
    ),
    Step(
        "Logging",
        "the app's lines keep their text. To see a job's id, put %(job_id)s in your format.",
        _in_text(r"\b((basic|dict|file)Config|addHandler)\(|^LOGGING\b|(import|from) loguru"),
    ),
    Step(
        "Scheduled jobs that expire",
        "if it is on a schedule, a late tick is now skipped, and does not fail.",
        _in_classes(lambda each: each.option("expires")),
    ),
    Step(
        "Stored schedules",
        "a change keeps the zone and the queue, and a schedule in code takes over one of its name.",
        _in_text(r"\bset_schedule\("),
    ),
    Step(
        "SQLAlchemy",
        "commit after the last dispatch. In FastAPI, enter after_commit in an async dependency.",
        _in_text(r"\bafter_commit\("),
    ),
    Step(
        "Translated schemas",
        "each such engine needs its own use_outbox.",
        _in_text(r"\bschema_translate_map\b"),
    ),
    Step(
        "Cancelling in bulk",
        "a job that is running meanwhile is not retried. To spare it, give a state.",
        _in_text(r"\bcancel_all\(|[cC]lient(\(\))?\.clear\("),
    ),
    Step(
        "Search pages",
        "count and examined include the earlier steps. Use len(page.jobs) for one.",
        _in_text(r"[cC]lient(\(\))?\.search\("),
    ),
    Step(
        "Failed workflows",
        "result() raises the member's error, whose type is no longer WorkflowFailed.",
        _in_text(r"\bWorkflowFailed\b"),
    ),
    Step(
        "OpenTelemetry",
        "spans are named after the queue. Find a class by the attribute jobqueue.job.",
        _in_text(r"jobqueue\.contrib(\.| import )opentelemetry"),
    ),
    Step(
        "Sentry",
        "each schedule gets a cron monitor. For none, pass check_ins=False.",
        _in_text(r"\bJobqueueIntegration\((?!.*check_ins)"),
    ),
    Step(
        "Encryption",
        "a producer with no key is refused. Give each JOBQUEUE_ENCRYPTION_KEYS.",
        _in_setting("encryption_keys", "."),
    ),
    Step(
        "Passwords in URLs",
        "a lone word before the @ is now a user's name. Put a colon before a password.",
        _in_setting("url", r"://[^:/@]+@"),
    ),
    Step(
        "TLS",
        "a node that is given by its address needs a name in the URL that resolves to it.",
        _in_setting("url", r"^(rediss|valkeys)\+|ssl_min_version|ssl_ciphers"),
    ),
    Step(
        "Partitions",
        "their number only grows now. If you want fewer, lower it before you migrate.",
        _in_setting("url", r"^\w+\+cluster"),
    ),
]
