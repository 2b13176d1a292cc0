#!/bin/sh
set -e
# dpkg passes a word, and rpm the number of versions that are now installed.
case "$1" in
configure | [1-9]*)
  # With DPKG_ROOT set, this runs outside the system that it is for. A fault here must not wedge the package manager.
  [ -n "$DPKG_ROOT" ] || /usr/bin/berth package installed || true
  ;;
esac
