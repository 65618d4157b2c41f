name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  CARGO_PROFILE_DEV_DEBUG: "false"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: actions/setup-node@v4
        with: {node-version: "20"}
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint check-image test

  # tests/testcluster needs Debian and cgroup v1, so here the tests run on kind, with the real image.
  e2e:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: helm/kind-action@v1
        with: {cluster_name: kind}
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends prometheus
      - run: docker build --tag topicmesh:ci . && kind load docker-image topicmesh:ci
      - run: make e2e E2E_CONTEXT=kind-kind E2E_IMAGE=topicmesh:ci

  build:
    if: github.ref_type == 'tag'
    needs: [test, e2e]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: 'grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" charts/topicmesh/Chart.yaml'
      - uses: azure/setup-helm@v4
      - name: Build and push the image, and take the binary from it
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --tag "$image" .
          docker push "$image"
          docker cp "$(docker create "$image"):/usr/local/bin/topicmesh" topicmesh
          IMAGE=${image%:*} deploy/dist.sh ./topicmesh dist
          # The chart is the same on both.
          [[ $ARCH == amd64 ]] || rm dist/*.tgz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/*

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Publish the image, the chart and the binaries
        run: |
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          version=${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$repository:$version" "$repository:$version"-{amd64,arm64}
          helm push "dist/topicmesh-$version.tgz" "oci://${repository%/*}/charts"
          (cd dist && sha256sum -- *gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
