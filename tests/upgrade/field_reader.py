"""A hook for `python -m hooks serve`. It reads each field of 226a55b's review as a hook's author would."""

import json
import re
from datetime import datetime
from pathlib import Path

from hooks import veto

SENT = json.loads((Path(__file__).parent / "226a55b/reviews.json").read_text())["sent"]["review"]


def review(review):
    """Vetoes, with what it read as the reason."""
    properties = {"hasLocalStorage": review.pod.has_local_storage, "isOutOfService": review.is_out_of_service}
    return veto(json.dumps(read(review, SENT[review.pod.name]) | properties))


def read(value, old):
    """`value` as JSON, through the attributes that `old`'s keys name in snake case."""
    if isinstance(old, list):
        return [read(item, old_item) for item, old_item in zip(value, old, strict=True)]
    if isinstance(old, dict) and not isinstance(value, dict):
        return {key: read(getattr(value, re.sub("([A-Z])", r"_\1", key).lower()), old[key]) for key in old}
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else value
