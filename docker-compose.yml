# Redis, two workers running an example app, and the dashboard on http://127.0.0.1:8765:
#   export JOBQUEUE_DASHBOARD_PASSWORD=...
#   docker compose up --build
#   docker compose exec worker python -m examples.welcome_mail an@example.com
# Unless you export SMTP_HOST and SMTP_PORT the mail fails, and shows in the dashboard.

x-environment: &environment
  JOBQUEUE_URL: redis://redis:6379/0
  JOBQUEUE_APP: examples.welcome_mail

x-jobqueue: &jobqueue
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:7-alpine
    # Open to the other services, with no password. Publish no port for it.
    command: redis-server /etc/redis.conf --bind 0.0.0.0 --protected-mode no
    restart: unless-stopped
    volumes:
      - ./deploy/redis.conf:/etc/redis.conf:ro
      - redis-data:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30

  worker:
    <<: *jobqueue
    command: jobqueue work --grace 60
    environment:
      <<: *environment
      SMTP_HOST: ${SMTP_HOST:-localhost}
      SMTP_PORT: ${SMTP_PORT:-8025}
    # Above --grace, so that running jobs finish before Docker kills the container.
    stop_grace_period: 75s
    deploy:
      replicas: 2
    healthcheck:
      test: ["CMD", "jobqueue", "health"]
      interval: 30s
      timeout: 10s
      start_period: 15s

  dashboard:
    <<: *jobqueue
    command: jobqueue dashboard --host 0.0.0.0 --port 8765
    environment:
      <<: *environment
      JOBQUEUE_DASHBOARD_PASSWORD: ${JOBQUEUE_DASHBOARD_PASSWORD:?choose a password for the dashboard and export it}
    ports:
      - "127.0.0.1:8765:8765"

volumes:
  redis-data:
