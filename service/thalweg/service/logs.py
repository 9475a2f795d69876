"""What `log_format` and `log_level` do in a program whose logging is not thalweg's."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from thalweg.cli.run.logs import OUR_LOGGERS, Logs, keep_on_one_line


@contextmanager
def own_logger_set_up(logs: Logs) -> Iterator[None]:
    """Changes only our own loggers, and puts them back. With neither keyword, it only escapes line breaks."""
    logger = logging.getLogger("thalweg")
    with ExitStack() as undo:
        # A filter of its own, so that one instance's end does not remove another's.
        on_one_line = partial(keep_on_one_line)
        for each in map(logging.getLogger, OUR_LOGGERS):
            each.addFilter(on_one_line)
            undo.callback(each.removeFilter, on_one_line)
        if logs.level or (logs.format and not logger.level):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel((logs.level or "info").upper())
        if logs.format or (logs.level and not logger.hasHandlers()):
            handler = logging.StreamHandler()
            handler.setFormatter(logs.formatter())
            undo.callback(setattr, logger, "propagate", logger.propagate)
            undo.callback(logger.removeHandler, handler)
            logger.propagate = False
            logger.addHandler(handler)
        yield
