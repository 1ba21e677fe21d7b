# Build from the top of the repository: docker build -f deploy/Dockerfile -t jobqueue .
FROM python:3.11-slim

ENV PYTHONUNBUFFERED=1

COPY pyproject.toml README.md /src/
COPY jobqueue /src/jobqueue
COPY pytest_jobqueue /src/pytest_jobqueue
RUN pip install --no-cache-dir "/src[dashboard]" && useradd --create-home app

# Job modules are imported from this folder. Copy your own in place of the examples.
WORKDIR /srv/app
COPY examples examples

USER app
# The exec form, so that SIGTERM reaches the worker and not a shell.
CMD ["jobqueue", "work", "--grace", "60"]
