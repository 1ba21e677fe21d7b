from tests.guards.conftest import fleet  # noqa: F401
