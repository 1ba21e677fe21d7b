"""Welcome mail that outlasts a mail server's outage.

    jobqueue work examples.welcome_mail
    python -m examples.welcome_mail an@example.com binh@example.com

With no mail server, each job tries three times and then shows in `jobqueue failed`. Start one with
`python -m aiosmtpd -n`, and `jobqueue retry all` delivers the mail. SMTP_HOST and SMTP_PORT name
another server than localhost:8025.
"""

import os
import smtplib
import sys
from email.message import EmailMessage

import structlog

import jobqueue
from jobqueue import Job, exponential

log = structlog.get_logger()


class SendWelcomeEmail(Job):
    email: str

    queue = "mail"
    tries = 3
    backoff = exponential(base=1, cap=30)

    def handle(self) -> None:
        message = EmailMessage()
        message["From"] = "welcome@example.com"
        message["To"] = self.email
        message["Subject"] = "Welcome"
        # The id is the same on every try, so a mailbox can tell a repeat from a new mail.
        message["Message-ID"] = f"<{self.attempt.job_id}@example.com>"
        message.set_content("Thank you for signing up.")
        host, port = os.getenv("SMTP_HOST", "localhost"), int(os.getenv("SMTP_PORT", "8025"))
        with smtplib.SMTP(host, port, timeout=30) as smtp:
            smtp.send_message(message)

    def failed(self, error: BaseException) -> None:
        """This job's own last word: the place to flag the account, say."""
        log.warning("welcome mail was not sent", error=str(error))


@jobqueue.on("failed")
def alert(job: Job, error: BaseException) -> None:
    """Hears of every job's final failure: the place to page someone."""
    log.error("alerting the team", error=str(error))


if __name__ == "__main__":
    for address in sys.argv[1:]:
        print(SendWelcomeEmail(email=address).dispatch().id)
