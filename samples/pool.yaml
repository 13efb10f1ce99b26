apiVersion: bke.bocloud.com/v1beta1
kind: BKENodePool
metadata:
  name: rack-1
  namespace: bke-cluster
  labels:
    cluster.x-k8s.io/cluster-name: bke-cluster
spec:
  addresses: [192.168.200.111-192.168.200.140]  # a range needs an SSH key in the Secret
  replicas: 3
  template:
    credentialsSecretRef: {name: rack-login}
