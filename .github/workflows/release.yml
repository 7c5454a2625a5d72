# Builds and tries the npm packages on each platform. For a tag such as v0.1.0 it then publishes them, which needs the
# secret NPM_TOKEN. A run that is started by hand publishes nothing.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-24.04 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
    env:
      PLATFORM: ${{ matrix.platform }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 24

      - name: Build
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          packaging/build --out "$RUNNER_TEMP/packages"

      - name: Allow the sandbox its user namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Install the tarballs, and run the demo
        working-directory: ${{ runner.temp }}
        run: |
          npm install --global --offline packages/pi-actors-"$PLATFORM"-*.tgz packages/pi-actors-[0-9]*.tgz
          pi-actors demo

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ runner.temp }}/packages
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - uses: actions/download-artifact@v4

      # Every platform packed the same main package. If its version is not the tag's, this fails before anything is out.
      - name: Collect the tarballs
        run: |
          mkdir packages
          cp ./*/pi-actors-{darwin,linux}-*.tgz "linux-x64/pi-actors-${GITHUB_REF_NAME#v}.tgz" packages

      # The main package goes last, so that no one can install it before its binaries. A second run skips what is out.
      - name: Publish to npm
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          echo "${registry#https:}:_authToken=\${NPM_TOKEN}" >>~/.npmrc
          version=${GITHUB_REF_NAME#v}
          tag=latest
          [[ $version != *-* ]] || tag=next
          for name in pi-actors-{darwin,linux}-{arm64,x64} pi-actors; do
            [ "$(npm view "$name@$version" version 2>/dev/null)" = "$version" ] ||
              npm publish --tag "$tag" "./packages/$name-$version.tgz"
          done

      - name: Attach the tarballs to a release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" packages/*.tgz --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
