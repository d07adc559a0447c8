# A tag like v0.1.0 builds a wheel and a binary for each platform, and drafts a release with them.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: grep --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: 2_28
      - name: Try the wheel outside the checkout, and pack its binary
        run: |
          python3 -m venv "$RUNNER_TEMP/env"
          "$RUNNER_TEMP/env/bin/pip" install dist/*.whl
          "$RUNNER_TEMP/env/bin/headwater" init "$RUNNER_TEMP/shop"
          "$RUNNER_TEMP/env/bin/headwater" run "$RUNNER_TEMP/shop"
          tar -czf "$RUNNER_TEMP/headwater-$(uname -s)-$(uname -m).tar.gz" LICENSE -C "$RUNNER_TEMP/env/bin" headwater
          cp dist/*.whl "$RUNNER_TEMP"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: ${{ runner.temp }}/headwater-*

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" headwater-* --draft --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
