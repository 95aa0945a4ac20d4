"""Structured logging, as text or JSON: a fixed message plus fields, escaped so that each record is one line."""

import json
import logging
import re
import sys
from collections.abc import Mapping

from kubeloop.clock import micro_timestamp
from kubeloop.text import plain

_BARE = re.compile(r"[\w./:@+,-]+")
_FIELD_LIMIT = 1024


class Log:
    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)

    def debug(self, message: str, /, **fields: object) -> None:
        self._write(logging.DEBUG, message, fields)

    def info(self, message: str, /, **fields: object) -> None:
        self._write(logging.INFO, message, fields)

    def warning(self, message: str, /, **fields: object) -> None:
        self._write(logging.WARNING, message, fields)

    def error(self, message: str, /, **fields: object) -> None:
        self._write(logging.ERROR, message, fields)

    def _write(self, level: int, message: str, fields: Mapping[str, object]) -> None:
        self._logger.log(level, message, extra={"fields": fields})


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            key: value if isinstance(value, int | float) else plain(str(value), _FIELD_LIMIT)
            for key, value in getattr(record, "fields", {}).items()
            if value is not None
        }
        if record.exc_info:
            fields["traceback"] = plain(self.formatException(record.exc_info), 16 * _FIELD_LIMIT)
        time, message = micro_timestamp(record.created), plain(record.getMessage(), _FIELD_LIMIT)
        if self._as_json:
            return json.dumps({"time": time, "level": record.levelname.lower(), "msg": message, **fields})
        pairs = (
            f"{key}={value if _BARE.fullmatch(str(value)) else json.dumps(value, ensure_ascii=False)}"
            for key, value in fields.items()
        )
        return " ".join((time, f"{record.levelname:<7}", message, *pairs))


def configure(level: str, log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    # Libraries log URLs and headers below WARNING, and those can hold credentials.
    logging.basicConfig(level=max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]), handlers=[handler])
    logging.captureWarnings(True)
    for package in ("kubeloop", "nodelifecycle", "taintmanager"):
        logging.getLogger(package).setLevel(level.upper())
