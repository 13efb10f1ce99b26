apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
spec:
  hosts:
  - {name: master1, address: 10.0.0.2, internalAddress: 10.0.0.2, user: ops, port: 2222}
  - {name: node1, address: 10.0.0.11, internalAddress: 10.0.0.11, user: ops, port: 2222}
  - {name: node2, address: 10.0.0.12, internalAddress: 10.0.0.12, user: ops, port: 2222}
  - {name: node3, address: 10.0.0.13, internalAddress: 10.0.0.13, user: ops, port: 2222}
  - {name: gpu1, address: 10.0.1.5, internalAddress: 10.0.1.5, user: ops, port: 2222}
  roleGroups:
    etcd: [master1]
    control-plane: [master1]
    worker:
    - node[1:3]
    - gpu1
