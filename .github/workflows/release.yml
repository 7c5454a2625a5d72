# Builds and tries the npm packages on each platform. For a tag such as v0.1.0 it then publishes them. A run that is
# started by hand publishes nothing.
#
# It holds no npm token. Each of the five packages must name this repository and release.yml as its trusted publisher,
# in its settings on npm. A package has settings only once it exists, so publish its first version by hand, from the
# artifacts of a run.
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
          - { platform: linux-x64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { platform: darwin-x64, runner: macos-15-intel, target: x86_64-apple-darwin }
          - { platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin }
    env:
      PLATFORM: ${{ matrix.platform }}
      RUST_TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 24
          package-manager-cache: false

      # The Linux binary is static. It holds musl, whose licence asks only for its notice, and not glibc.
      - name: Install musl's C compiler
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo "CC_${RUST_TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
          echo "NOTICE=/usr/share/doc/musl/copyright" >>"$GITHUB_ENV"

      - name: Build
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$RUST_TARGET"
          packaging/build --target "$RUST_TARGET" --out "$RUNNER_TEMP/packages" ${NOTICE:+--notice "$NOTICE"} \
            --repository "git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"

      - name: Allow the sandbox its user namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Install the tarballs, and run the demo
        working-directory: ${{ runner.temp }}
        run: |
          npm install --global --offline packages/pi-actors-"$PLATFORM"-*.tgz packages/pi-actors-[0-9]*.tgz
          pi-actors demo

      - uses: actions/upload-artifact@v7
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
      # npm trades this job's identity for a short-lived token.
      id-token: write
    steps:
      # Trusted publishing needs npm 11.5.1 or later, which Node 24 brings.
      - uses: actions/setup-node@v7
        with:
          node-version: 24
          package-manager-cache: false
      - uses: actions/download-artifact@v8

      # Every platform packed the same main package. If its version is not the tag's, this fails before anything is out.
      - name: Collect the tarballs
        run: |
          mkdir packages
          cp ./*/pi-actors-{darwin,linux}-*.tgz "linux-x64/pi-actors-${GITHUB_REF_NAME#v}.tgz" packages

      # The main package goes last, so that no one can install it before its binaries. A second run skips what is out.
      - name: Publish to npm
        run: |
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
