# Publishes the files of packaging/build for a tag such as v0.3.0.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Test
        run: cargo test --locked
      - name: Build
        run: CLDOCTOR_URL=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME packaging/build
      - name: Run the files
        run: |
          sudo apt-get update && sudo apt-get install -y busybox qemu-user pocl-opencl-icd
          dist/cldoctor-x86_64 --require cpu
          qemu-aarch64 dist/cldoctor-aarch64 --from examples/torizon.json | grep missing-dependency
          qemu-arm dist/cldoctor-armv7 --from examples/torizon.json | grep missing-dependency
          packaging/test-install dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v version="${GITHUB_REF_NAME#v}" '/^## / { wanted = $2 == version; next } wanted' CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "cldoctor ${GITHUB_REF_NAME#v}" --notes-file notes.md dist/*
