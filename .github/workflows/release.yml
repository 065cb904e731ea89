# Publishes the files of packaging/build for a tag such as v0.2.0.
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
        run: packaging/build
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v version="${GITHUB_REF_NAME#v}" '/^## / { wanted = $2 == version; next } wanted' CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "cldoctor ${GITHUB_REF_NAME#v}" --notes-file notes.md dist/*
