"""However the app sets up its logging, that holds in a worker."""

import csv
import textwrap

import pytest

from jobqueue.jobs.context import context
from tests.support.waiting import wait_until

ADDRESS = "ann@example.com"

JOBS = """
import logging, logging.config, sys

def mask(value):
    return value.replace("ann@example.com", "[hidden]") if isinstance(value, str) else value

class Masking(logging.Filter):
    def filter(self, record):
        record.msg, record.args = mask(record.getMessage()), None
        return True

class MaskingFormatter(logging.Formatter):
    def format(self, record):
        return mask(super().format(record))

def masking_processor(logger, method, line):
    return {"app": "APP"} | {name: mask(value) for name, value in line.items()}

logger = logging.getLogger("shop")

class Mails(Job):
    fails: bool
    tries = 1

    def handle(self):
        if self.fails:
            raise ValueError("no mailbox " + "@".join(["ann", "example.com"]))
        logger.debug("in detail")
        logger.info("writing to ann@example.com")

class Crashes(Job):
    idempotent = False

    def handle(self):
        os._exit(3)
"""

SET_UPS = {
    "basicConfig": """
        logging.basicConfig(level="INFO", format="APP %(job_id)s %(message)s")
        logging.root.handlers[0].addFilter(Masking())
    """,
    "dictConfig in worker_started": """
        @on("worker_started")
        def set_up(*_):
            global logger
            logging.config.dictConfig({
                "version": 1,
                "formatters": {"f": {"()": MaskingFormatter, "fmt": "APP %(job_id)s %(message)s"}},
                "handlers": {"h": {"class": "logging.StreamHandler", "formatter": "f"}},
                "root": {"handlers": ["h"], "level": "INFO"},
            })
            logger = logging.getLogger("new")
    """,
    "Django's LOGGING, for the app's logger alone": """
        import django, django.conf
        django.conf.settings.configure(LOGGING={
            "version": 1,
            "filters": {"m": {"()": Masking}},
            "formatters": {"f": {"format": "APP {job_id} {message}", "style": "{"}},
            "handlers": {
                "h": {"class": "logging.StreamHandler", "formatter": "f", "filters": ["m"]},
            },
            "loggers": {"app": {"handlers": ["h"], "level": "INFO", "propagate": False}},
        })
        django.setup()
        logger = logging.getLogger("app")
    """,
    "native structlog": """
        import structlog
        logger = structlog.get_logger()
        structlog.configure(
            processors=[masking_processor, structlog.dev.ConsoleRenderer(colors=False)],
            wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
            cache_logger_on_first_use=True,
        )
    """,
    "structlog around logging": """
        import structlog
        from structlog.stdlib import ProcessorFormatter
        structlog.configure(
            processors=[structlog.stdlib.filter_by_level, ProcessorFormatter.wrap_for_formatter],
            wrapper_class=structlog.stdlib.BoundLogger,
            logger_factory=structlog.stdlib.LoggerFactory(),
        )
        logging.basicConfig(level="INFO")
        logging.root.handlers[0].formatter = ProcessorFormatter(processors=[
            ProcessorFormatter.remove_processors_meta,
            masking_processor,
            structlog.processors.KeyValueRenderer(),
        ])
    """,
    "loguru": """
        from loguru import logger
        logger.configure(
            handlers=[{"sink": sys.stdout, "level": "INFO", "format": "APP {extra} {message}"}],
            patcher=lambda record: record.update(message=mask(record["message"])),
        )
    """,
}


def prepare(project, set_up):
    """Only workers import the app, so that its set-up stays out of this process."""
    app = project.app(JOBS)
    project.write(JOBS + textwrap.dedent(set_up))
    with context(request_id="r1"):
        return app, app.Mails(fails=False).dispatch().id, app.Mails(fails=True).dispatch().id


def lines_with(worker, *texts):
    return [line for line in worker.output.splitlines() if all(text in line for text in texts)]


@pytest.mark.parametrize("name", SET_UPS)
def test_each_line_passes_once_through_the_apps_set_up_with_the_jobs_id(project, name):
    _, sent, failed = prepare(project, SET_UPS[name])
    worker = project.drain()
    for text, id in (("writing to [hidden]", sent), ("succeeded", sent), ("reason", failed)):
        [line] = lines_with(worker, text, id)
        assert "APP" in line
    assert len(lines_with(worker, "APP", "worker started")) == 1
    for unwanted in (ADDRESS, "in detail", '"timestamp"', "Logging error"):
        assert unwanted not in worker.output


@pytest.mark.parametrize("name", SET_UPS)
def test_the_flags_leave_the_apps_format_and_redaction_in_place(project, name):
    _, sent, failed = prepare(project, SET_UPS[name])
    worker = project.drain("--log-level", "debug", "--log-format", "json")
    assert len(lines_with(worker, "APP", "in detail", sent)) == (name != "loguru")
    assert lines_with(worker, "APP", failed, "ValueError: no mailbox [hidden]", "reason")
    assert all("APP" in line for line in lines_with(worker, sent))
    assert ADDRESS not in worker.output


@pytest.mark.parametrize("name", ["basicConfig", "native structlog"])
def test_a_higher_level_drops_the_apps_lines_too(project, name):
    _, sent, failed = prepare(project, SET_UPS[name])
    worker = project.drain("--log-level", "warning")
    assert lines_with(worker, failed) and not lines_with(worker, sent)


CSV_FILES = {
    "logging": """
        logger.addHandler(handler := logging.FileHandler("audit.csv"))
        handler.setFormatter(logging.Formatter("%(levelname)s,%(message)s"))
        logger.setLevel("INFO")
    """,
    "loguru": """
        from loguru import logger
        def is_the_apps(record): return record["name"] == "app"
        logger.add("audit.csv", level="INFO", format="{level},{message}", filter=is_the_apps)
    """,
}


@pytest.mark.parametrize("name", CSV_FILES)
def test_the_apps_lines_stay_as_it_wrote_them(project, name):
    prepare(project, CSV_FILES[name])
    project.drain("--log-format", "json")
    with (project.folder / "audit.csv").open() as file:
        assert list(csv.reader(file)) == [["INFO", f"writing to {ADDRESS}"]]


def test_a_patcher_redacts_our_lines_although_loguru_has_no_sink_of_the_apps(project):
    set_up = """
        from loguru import logger
        logger.configure(patcher=lambda record: record.update(message=mask(record["message"])))
    """
    _, sent, failed = prepare(project, set_up)
    worker = project.drain()
    assert worker.logs("writing to [hidden]")[0]["job_id"] == sent
    [line] = worker.logs("failed")
    assert (line["job_id"], line["error"]) == (failed, "ValueError: no mailbox [hidden]")
    assert ADDRESS not in worker.output


def test_logging_while_the_app_starts_is_no_set_up(project):
    set_up = """
        logging.info("importing")
        on("worker_started", lambda: logging.info("starting"))
    """
    _, sent, _ = prepare(project, set_up)
    worker = project.drain()
    assert len(worker.logs("importing")) == len(worker.logs("starting")) == 1
    assert worker.logs(f"writing to {ADDRESS}")[0]["job_id"] == sent


def test_no_function_of_a_logging_library_is_replaced(project):
    project.app("""
        import logging, loguru, structlog

        class Looks(Job):
            def handle(self):
                owners = [logging, logging.Logger, logging.Handler, structlog.BoundLoggerBase]
                owners += [structlog.stdlib.ProcessorFormatter, loguru._handler.Handler]
                members = [each for owner in owners for each in vars(owner).values()]
                codes = [getattr(each, "__code__", None) for each in members]
                record("files", names=[code.co_filename for code in codes if code])
    """).Looks().dispatch()
    project.drain()
    [files] = project.records("files")
    assert files.names and not [name for name in files.names if "jobqueue/worker" in name]


def test_the_parents_lines_reach_a_file_of_the_apps_at_its_level(project):
    app, _, _ = prepare(project, 'logging.basicConfig(filename="app.log")')
    app.Crashes().dispatch()
    worker, log = project.worker(), project.folder / "app.log"
    wait_until(lambda: log.exists() and "has died" in log.read_text(), what="the parent's line")
    assert worker.stop() == 0
    assert log.read_text().count("has died") == 1
    assert "INFO" not in log.read_text()
    assert worker.output == ""


def test_djangos_own_defaults_leave_our_format_in_place(project):
    set_up = """
        import django, django.conf
        django.conf.settings.configure(DEBUG=True)
        django.setup()
        logging.getLogger("django.db").warning("from Django")
    """
    _, sent, _ = prepare(project, set_up)
    worker = project.drain()
    assert lines_with(worker, "from Django") == ["from Django"]
    assert worker.logs(f"writing to {ADDRESS}")[0]["job_id"] == sent
    assert len(worker.logs("failed")) == len(worker.logs("worker stopped")) == 1
