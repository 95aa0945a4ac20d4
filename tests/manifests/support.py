"""Applies the shipped manifests, and runs what they describe with no container."""

import os
from pathlib import Path

import yaml

from kubesandbox.binaries import kubernetes_version
from kubesandbox.cluster import executable

ROOT = Path(__file__).parents[2]
NAMESPACE = "taint-system"


def account(name):
    return f"system:serviceaccount:{NAMESPACE}:{name}"


def apply(cluster, folder):
    """`kubectl apply -k`. Any warning fails, such as one of the restricted profile."""
    source, text = ("-k", ROOT / folder), ""
    if kubernetes_version().startswith("1.29."):
        source, text = ("-f", "-"), cluster.kubectl("kustomize", ROOT / folder)
        text = text.replace("admissionregistration.k8s.io/v1\n", "admissionregistration.k8s.io/v1beta1\n")
    cluster.kubectl("apply", "--warnings-as-errors", *source, stdin=text)


def pod_template(cluster, name):
    return cluster.api.get("deployments", name, NAMESPACE)["spec"]["template"]


def run_deployment(cluster, name, **settings):
    """The Deployment's own command line and account. `settings` are flags, passed in the environment."""
    spec = pod_template(cluster, name)["spec"]
    [container] = spec["containers"]
    address = f"127.0.0.1:{cluster.workspace.free_port()}"
    prefix = name.upper().replace("-", "_")
    env = {each["name"]: each["value"] for each in container["env"]}
    assert env[f"{prefix}_HTTP_ADDRESS"] == f":{container['ports'][0]['containerPort']}"
    env |= {f"{prefix}_{flag.upper()}": value for flag, value in (settings | {"http_address": address}).items()}
    env["KUBECONFIG"] = str(cluster.kubeconfig_for(account(spec["serviceAccountName"])))
    env["PATH"] = f"{executable(name).parent}{os.pathsep}{os.environ['PATH']}"
    ready_url = f"http://{address}{container['readinessProbe']['httpGet']['path']}"
    return cluster.serve(name, [*container["command"], *container["args"]], ready_url=ready_url, env=env)


def rendered(cluster, folder):
    return list(yaml.safe_load_all(cluster.kubectl("kustomize", folder)))
