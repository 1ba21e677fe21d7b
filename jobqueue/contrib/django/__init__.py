"""Django: add "jobqueue.contrib.django" to INSTALLED_APPS."""

from jobqueue.contrib.django.transactions import immediately

__all__ = ["immediately"]
