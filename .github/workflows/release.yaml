name: Release

# The repository's variable REGISTRY names where the image and the chart go, as HOST/OWNER. The
# secrets REGISTRY_USER and REGISTRY_PASSWORD log in there; by default, this workflow's own token.
on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash  # with pipefail

jobs:
  publish:
    name: Build, sign and publish
    runs-on: ubuntu-24.04  # it comes with Docker and Helm
    timeout-minutes: 60
    permissions:
      contents: write  # the GitHub release
      packages: write
      id-token: write  # cosign signs as this workflow
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Require the tag and the changelog to name the package's version
        run: |
          : "${REGISTRY:?set the variable REGISTRY of this repository}"
          version=$(python -c 'import bke_operator; print(bke_operator.__version__)')
          if [ "$GITHUB_REF_NAME" != "v$version" ] || ! grep -qxF "## $version" CHANGELOG.md; then
            echo "::error::the tag must be v$version, and CHANGELOG.md needs the heading '## $version'"
            exit 1
          fi
          echo "VERSION=$version" >>"$GITHUB_ENV"
      - run: make lint
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: sigstore/cosign-installer@v4.1.2
      - name: Log in
        env:
          LOGIN: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          printf %s "$PASSWORD" | docker login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin
          printf %s "$PASSWORD" | helm registry login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin
      # It comes first, so that the chart and the manifests can name it by its digest.
      - name: Push and sign the image
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --push \
            --tag "$REGISTRY/bke-operator:$VERSION" --metadata-file "$RUNNER_TEMP/image.json" .
          digest=$(jq -er '."containerimage.digest"' "$RUNNER_TEMP/image.json")
          cosign sign --yes "$REGISTRY/bke-operator@$digest"
          echo "IMAGE=$REGISTRY/bke-operator:$VERSION@$digest" >>"$GITHUB_ENV"
      - run: make release "IMAGE=$IMAGE"
      - name: Push and sign the chart
        run: |
          helm push "dist/bke-operator-$VERSION.tgz" "oci://$REGISTRY/charts" 2>&1 | tee "$RUNNER_TEMP/pushed"
          digest=$(grep -om1 'sha256:[0-9a-f]*' "$RUNNER_TEMP/pushed")
          cosign sign --yes "$REGISTRY/charts/bke-operator@$digest"
      - name: Sign the checksums, and publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cosign sign-blob --yes --bundle dist/SHA256SUMS.sigstore.json dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" dist/* --generate-notes --verify-tag
