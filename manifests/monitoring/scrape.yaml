# For prometheus.yml. The rules and the dashboard expect each job to have its executable's name.
scrape_configs:
  - job_name: taint-system
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [taint-system]
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: (taint-manager|node-lifecycle);metrics
        action: keep
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
        target_label: job
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
