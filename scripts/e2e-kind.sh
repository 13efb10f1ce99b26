#!/bin/sh
# Run the portable tests against a new kind cluster, with the operator as Pods in test mode.
# Needs docker, kind and kubectl. Arguments go to pytest. The user's own kubeconfig is never used.
set -eu
cd "$(dirname "$0")/.."

python=${PYTHON:-.venv/bin/python}
image=bke-operator:e2e
cluster=bke-e2e-$$

for tool in docker kind kubectl; do
    command -v "$tool" >/dev/null || { echo "error: $tool is not on PATH" >&2; exit 1; }
done
docker build --tag "$image" .

scratch=$(mktemp -d)
export KUBECONFIG="$scratch/kubeconfig"
finish() {
    [ "$1" -eq 0 ] || kubectl -n bke-system logs -l app.kubernetes.io/name --prefix --tail=200 || true
    kind delete cluster --name "$cluster"
    rm -rf "$scratch"
}
trap 'finish $?' EXIT
trap 'exit 130' INT TERM

kind create cluster --name "$cluster" --wait 2m
kind load docker-image "$image" --name "$cluster"

"$python" -m bke_operator install --image "$image" --test-mode
# cluster-info names kind's container; the Service's address needs no DNS.
server=https://$(kubectl get service kubernetes -o 'jsonpath={.spec.clusterIP}')
"$python" -m bke_operator connect bke-cluster --server "$server"
kubectl -n bke-cluster patch bc bke-cluster --type merge -p '{"spec": {"kwok": {"taint": false}}}'
# With `=`: before it has read conftest.py, pytest would take a separate word for a test path.
"$python" -m pytest -m portable --kubeconfig="$KUBECONFIG" "$@"
