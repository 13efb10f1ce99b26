# `bke-operator connect bke-cluster` makes the namespace, the kubeconfig Secret and a minimal
# BKECluster. Apply this over it to set what all workers share. `kubectl explain bc.spec` has more.
apiVersion: bke.bocloud.com/v1beta1
kind: BKECluster
metadata:
  name: bke-cluster
  namespace: bke-cluster
spec:
  maxUnavailable: 1
  clusterConfig:
    cluster:
      # Raising this upgrades the workers.
      # kubernetesVersion: v1.34.3
      labels:
        - key: example.com/pool
          value: general
  # registries:
  #   - host: registry.example.com
  #     mirrors: ["https://mirror.example.com"]
  # proxy:
  #   https: http://proxy.example.com:3128
