# One worker. The address and password are those of the sandbox's first host.
apiVersion: bke.bocloud.com/v1beta1
kind: BKENode
metadata:
  name: bke-cluster-n1
  namespace: bke-cluster
  labels:
    cluster.x-k8s.io/cluster-name: bke-cluster
spec:
  hostname: n1
  ip: 192.168.200.101
  password: sandbox
  port: "22"
  role:
  - node
  username: root
