import pytest


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Name the modules"),
        (["ap"], "no module 'ap'"),
        (["json"], "defines no Job"),
        (["app", "--timeout", "5 sekunds"], "5 sekunds"),
        (["app", "--max-time", "1M"], "minutes or months"),
        (["app", "--queue", "a{b}"], "not a queue name"),
        (["app", "--memory", "lots"], "'lots'"),
        (["app", "--url", "http://localhost"], "http"),
    ],
)
def test_a_mistake_gets_a_short_error(project, arguments, complaint):
    project.write("class A(Job):\n    def handle(self): pass")
    ran = project.cli("work", *arguments)
    assert ran.returncode == 2
    assert complaint in ran.stderr
    assert "Traceback" not in ran.stderr


def test_configure_in_the_app_beats_the_environment(project, server):
    app = project.app(f"""
        configure(url="{server.url}", namespace="shop")
        class A(Job):
            def handle(self): record("ran")
    """)
    app.A().dispatch()
    project.drain(JOBQUEUE_URL="redis://127.0.0.1:1")
    assert len(project.records("ran")) == 1


@pytest.mark.parametrize("call", ["A().dispatch()", "asyncio.run(batch([A()]).adispatch())"])
def test_no_command_queues_a_job_that_the_app_dispatches_on_import(project, call):
    project.write(f"class A(Job):\n    def handle(self): pass\n{call}")
    worked, looked = project.cli("work", "app", "--once"), project.cli("status", "--app", "app")
    assert (worked.returncode, looked.returncode) == (2, 0)
    for ran in (worked, looked):
        assert "app.py, line 8, dispatches a job on import" in ran.stderr
    assert project.client.status().queues == {}


def test_a_queue_that_no_job_has_used_is_warned_of(project):
    app = project.app("class A(Job):\n    queue = 'mail'\n    def handle(self): pass")
    app.A().dispatch(queue="urgent")
    worker = project.drain("--queue", "urgent,mail,mial")
    [warning] = worker.logs("no job has used this queue; check --queue")
    assert (warning["queue"], warning["known"]) == ("mial", "mail,urgent")


def test_what_needs_the_main_thread_or_a_terminal_says_how_to_get_it(project):
    app = project.app("""
        class Debugs(Job):
            tries = 1
            def handle(self):
                breakpoint()
                record("after")

        class Alarms(Debugs):
            def handle(self):
                signal.signal(signal.SIGALRM, print)
    """)
    refs = app.Debugs().dispatch(), app.Alarms().dispatch()
    project.drain()
    for ref in refs:
        assert "--concurrency 1`" in project.client.show(ref.id).error.message
