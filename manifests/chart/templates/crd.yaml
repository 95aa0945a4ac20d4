{{- /*
A template, because Helm never upgrades what is in crds/. Deleting the definition would delete every policy, so the
annotations tell Helm, Argo CD and Flux to keep it.
*/}}
{{- if and .Values.taintManager.enabled .Values.taintManager.definition }}
{{- $definition := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $_ := set $definition.metadata "annotations" (dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled"
) }}
{{- toYaml $definition }}
{{- end }}
