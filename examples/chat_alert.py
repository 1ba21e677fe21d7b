"""Posts final failures and stalls to a chat channel, through a Slack-style incoming webhook.

Load it beside your jobs:

    CHAT_WEBHOOK_URL=http://127.0.0.1:9000/ jobqueue work shop.jobs examples.chat_alert
"""

import json
import os
from urllib.request import Request, urlopen

import jobqueue
from jobqueue import Job, Stall
from jobqueue.contrib.masking import masked

WEBHOOK_URL = os.environ["CHAT_WEBHOOK_URL"]


@jobqueue.on("failed")
def alert(job: Job, error: BaseException) -> None:
    attempt = job.attempt
    headline = f"{attempt.job_name} {attempt.job_id} failed ({attempt.reason})"
    tell(headline, masked(f"{type(error).__name__}: {error}", job))


@jobqueue.on("stalled")
def alert_of_stall(stall: Stall) -> None:
    tell(f"A {stall.kind} has stalled", str(stall))


def tell(headline: str, detail: str) -> None:
    # An error or a key may quote what a user typed. As plain text it can neither mention nor link.
    block = {"type": "plain_text", "text": f"{headline}\n{detail[:2000]}", "emoji": False}
    post({"text": headline, "mrkdwn": False, "blocks": [{"type": "section", "text": block}]})


@jobqueue.retrying(tries=3, backoff="500ms 2s", retry_on=OSError)
def post(message: dict[str, object]) -> None:
    request = Request(
        WEBHOOK_URL, json.dumps(message).encode(), {"Content-Type": "application/json"}
    )
    urlopen(request, timeout=5).close()
