name: CI

on:
  push:
    branches: [main]
    tags: ["v[0-9]*"]
  pull_request:
  # Advisories appear without any change here.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      matrix:
        command: [.ci/run, make test-long, make test-cri]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The version comes from the tags.
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false # The tests run as root, with caches of their own.
      - run: sudo env "PATH=$PATH" ${{ matrix.command }}

  vulnerabilities:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: go run golang.org/x/vuln/cmd/govulncheck@latest ./...

  release:
    if: github.ref_type == 'tag'
    needs: [test, vulnerabilities]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      # A commit may have two tags, as when a release candidate becomes the release.
      VERSION: ${{ github.ref_name }}
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - name: Log in to the registry
        env:
          LOGIN: ${{ vars.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ vars.REGISTRY_USER && secrets.REGISTRY_PASSWORD || !vars.REGISTRY_USER && github.token || '' }}
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY to where the images go, such as registry.example.com/berth}"
          printenv PASSWORD | sudo docker login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false
      # Both run as root, which the node image needs, so that they share what they compile.
      - name: Build the files
        run: sudo env "PATH=$PATH" make dist VERSION="$VERSION" RELEASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$VERSION"
      - name: Push the images
        run: sudo env "PATH=$PATH" make images VERSION="$VERSION" REGISTRY="$REGISTRY"
      # This comes last, so that every release has its images.
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$VERSION" dist/* --verify-tag --generate-notes --prerelease=${{ contains(github.ref_name, '-') }}
