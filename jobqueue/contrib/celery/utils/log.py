"""Loggers. A worker adds the job's id and name to their lines, as to any other's."""

import logging

get_logger = logging.getLogger


def get_task_logger(name: str) -> logging.Logger:
    """It hangs below `celery.task`, so that the app's settings for that logger still apply."""
    logger, parent = logging.getLogger(name), logging.getLogger("celery.task")
    if logger not in (parent, parent.parent, logging.root):
        logger.parent = parent
    return logger
