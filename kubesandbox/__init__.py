"""A real, local Kubernetes control plane with stand-in kubelets, for the demo, the tests and the benchmarks."""
