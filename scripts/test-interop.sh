#!/usr/bin/env bash
# Runs the test-mode tests with the real KWOK, and its own Stages, in place of the simulator,
# applies our objects with Flux's own library, and puts real hosts under flannel and under Cluster
# API's manager, which needs root. Needs Go. Arguments go to pytest.
# CLUSTER_API_MANIFESTS may name a folder with Cluster API's CRDs, webhooks and role. By default,
# those of its release are downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${KWOK_VERSION:-v0.8.0}
flux_version=${FLUX_SSA_VERSION:-v0.78.0}
flannel=github.com/flannel-io/flannel@${FLANNEL_VERSION:-v0.28.11}
capi_version=${CLUSTER_API_VERSION:-v1.14.2}
python=${PYTHON:-.venv/bin/python}
folder=${XDG_CACHE_HOME:-$HOME/.cache}/bke-operator-interop/kwok-$version

if ! command -v go > /dev/null; then
    echo "error: building KWOK and Flux's library needs Go: install it from https://go.dev/dl" >&2
    exit 1
fi
[[ -x $folder/kwok ]] || GOBIN=$folder go install "sigs.k8s.io/kwok/cmd/kwok@$version"

# kwok has no Stages built in. It reads them from $KWOK_WORKDIR/kwok.yaml.
go mod download "sigs.k8s.io/kwok@$version"
KWOK_SOURCE=$(go env GOMODCACHE)/sigs.k8s.io/kwok@$version
stages=$KWOK_SOURCE/kustomize/stage
awk 'FNR == 1 { print "---" } { print }' \
    "$stages"/node/{fast,heartbeat-with-lease}/node-*.yaml "$stages"/pod/fast/pod-*.yaml \
    > "$folder/kwok.yaml"
export KWOK_SOURCE KWOK_WORKDIR=$folder PATH=$folder:$PATH

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cp tests/interop/flux_apply/main.go "$scratch"
go -C "$scratch" mod init flux_apply
go -C "$scratch" get "github.com/fluxcd/pkg/ssa@$flux_version"
go -C "$scratch" build -mod=mod -o "$folder/flux_apply"

# Without the backend for Tencent's cloud, whose SDK is large. It needs a C compiler.
if [[ ! -x $folder/flanneld ]]; then
    go mod download "$flannel"
    cp -r --no-preserve=mode "$(go env GOMODCACHE)/$flannel" "$scratch/flannel"
    sed -i /tencent/d "$scratch"/flannel/{main.go,go.mod}
    go -C "$scratch/flannel" build -mod=mod -ldflags='-s -w' -o "$folder/flanneld"
fi

# Its module replaces another by a folder, which `go install` refuses.
if [[ ! -x $folder/clusterctl ]]; then
    capi=sigs.k8s.io/cluster-api
    mkdir "$scratch/capi"
    go -C "$scratch/capi" mod init wrapper
    go -C "$scratch/capi" mod edit "-require=$capi@$capi_version" "-replace=$capi/api=$capi/api@$capi_version"
    go -C "$scratch/capi" build -mod=mod -ldflags='-s -w' -o "$folder/cluster-api-manager" "$capi/core"
    go -C "$scratch/capi" build -mod=mod -ldflags='-s -w' -o "$folder/clusterctl" "$capi/cmd/clusterctl"
fi
if [[ -z ${CLUSTER_API_MANIFESTS:-} ]]; then
    export CLUSTER_API_MANIFESTS=$scratch
    curl -fsSL -o "$scratch/core-components.yaml" \
        "https://github.com/kubernetes-sigs/cluster-api/releases/download/$capi_version/core-components.yaml"
fi
export CLUSTERCTL_DISABLE_VERSIONCHECK=true

kwok --version
"$python" -m pytest --kwok -m "portable and not simulator" "$@"
"$python" -m pytest --kwok -m "not portable" "$@" \
    tests/integration/test_kwok_guides.py tests/interop/{flux,handover,usage}.py
"$python" -m pytest "$@" tests/interop/{flannel,cluster_api}.py
