import pytest


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Name the modules"),
        (["ap"], "no module 'ap'"),
        (["json"], "defines no Job"),
        (["app", "--timeout", "5 sekunds"], "5 sekunds"),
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
