"""The protocol as an OpenAPI 3.1 document, generated from the models so that the two cannot differ."""

from datetime import UTC, datetime
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from hooks.models import Answer, Review, veto
from hooks.samples import sample_reviews


class _WithoutFieldTitles(GenerateJsonSchema):
    """Leaves out the fields' titles, because code generators make a separate type for each titled field."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def document() -> dict[str, Any]:
    references, definitions = models_json_schema(
        [(Review, "serialization"), (Answer, "validation")],
        ref_template="#/components/schemas/{model}",
        schema_generator=_WithoutFieldTitles,
    )
    review = sample_reviews(datetime(2026, 3, 1, 12, 5, tzinfo=UTC))["local storage"]
    answer = veto("db-0 holds the only current copy", retry_after_seconds=60)
    request = {"schema": references[Review, "serialization"], "example": review.model_dump(mode="json")}
    response = {"schema": references[Answer, "validation"], "example": answer.model_dump(mode="json")}
    operation = {
        "operationId": "review",
        "summary": "Decide whether a pod may be evicted",
        "description": "taint-manager posts to the URL that it is given, so the path is yours to choose.",
        "security": [{}, {"token": []}, {"clientCertificate": []}],
        "requestBody": {"required": True, "content": {"application/json": request}},
        "responses": {
            "200": {"description": "A decision, in at most 64 KiB.", "content": {"application/json": response}},
            "default": {"description": "A failure: the caller tries again, and applies its failure policy."},
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "taint-manager eviction hook", "version": review.api_version.partition("/")[2]},
        "paths": {"/review": {"post": operation}},
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "clientCertificate": {"type": "mutualTLS"},
            },
        },
    }
