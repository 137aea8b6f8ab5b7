# A tag such as v1.2.3 builds the packages, tests them, and publishes them on GitHub and PyPI.
# Started by hand, it only builds and tests. docs/install.md says what must be set up first.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
  workflow_dispatch:

permissions: {}

jobs:
  build:
    name: Build and test the packages
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    container:
      # The test bed takes parts of ROCm from Debian's apt.
      image: rust:1.95-bookworm
      # The test mounts directories in a root with an older glibc, and attaches to a program there.
      options: --cap-add SYS_ADMIN --cap-add SYS_PTRACE --security-opt apparmor=unconfined
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Check that the tag is the workspace's version
        if: github.event_name == 'push'
        run: |
          version=$(cargo pkgid --package rocmtop | sed 's/.*[#@]//')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, and Cargo.toml says $version. Make them agree, and tag again."
            exit 1
          fi

      - name: Install Python's tools
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends python3-pip python3-venv
          python3 -m venv /opt/checkers
          /opt/checkers/bin/pip install auditwheel==6.8.2 twine==7.0.0

      - name: Build and test
        run: |
          # The checkout belongs to the runner's user, and the container runs as root.
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          cargo xtask dist --test

      - name: Check the wheel
        run: |
          /opt/checkers/bin/auditwheel show target/dist/*.whl
          /opt/checkers/bin/twine check --strict target/dist/*.whl

      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist/
          if-no-files-found: error

  github:
    name: Publish a GitHub release
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: packages
          path: packages

      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes packages/*

  pypi:
    name: Publish the wheel on PyPI
    # PyPI never takes a file's name twice, so this step comes last.
    needs: github
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      # PyPI trusts this workflow's identity, so no token is stored.
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: packages
          path: packages

      - name: Take the wheel alone
        run: mkdir dist && mv packages/*.whl dist/

      - uses: pypa/gh-action-pypi-publish@release/v1
