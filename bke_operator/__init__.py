"""Turn bare Linux hosts into workers of a kubeadm cluster."""

__version__ = "1.0.0"
