#!/bin/sh
# Prints the `version` or the commit `time` of the source tree whose top is the current folder.
# shellcheck disable=SC2016
set -eu

# `git archive` fills these in.
tag='$Format:%(describe:tags=true,abbrev=12,match=v[0-9]*)$'
commit='$Format:%H$'
time='$Format:%ct$'
commits=0
dirty=

# Whoever runs this tree's Makefile already trusts its owner. The index is not rewritten, or it would become root's.
ask() { git -c safe.directory="$(pwd -P)" --no-optional-locks "$@" 2>/dev/null; }

# Without a .git of its own, git would describe any repository in which an archive was unpacked.
if [ -e .git ] && head=$(ask rev-parse --verify HEAD); then
  tag=$(ask describe --tags --abbrev=12 --match 'v[0-9]*') || tag=
  commit=$head
  time=$(ask log -1 --no-show-signature --format=%ct)
  commits=$(ask rev-list --count HEAD)
  [ -z "$(ask status --porcelain --untracked-files=no)" ] || dirty=-dirty
fi

case $1:$commit:$tag in
time:'$'*) date +%s ;;
time:*) echo "$time" ;;
version:'$'*) echo devel ;;
version:*:v*) echo "$tag$dirty" ;;
version:*) printf 'v0.0.0-%d-g%.12s%s\n' "$commits" "$commit" "$dirty" ;;
esac
