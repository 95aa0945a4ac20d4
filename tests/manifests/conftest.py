import pytest


@pytest.fixture
def cluster(cluster):
    """Also without the FlowSchemas of earlier tests, which Helm would refuse to overwrite."""
    for schema in cluster.api.items("flowschemas", labelSelector="app.kubernetes.io/name"):
        cluster.api.delete("flowschemas", schema["metadata"]["name"])
    return cluster
