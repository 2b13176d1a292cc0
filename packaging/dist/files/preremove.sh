#!/bin/sh
set -e
# dpkg passes a word, and rpm the number of versions that will be left. An upgrade is neither of these.
case "$1" in
remove | 0)
  # With DPKG_ROOT set, this runs outside the system that it is for.
  if [ -z "$DPKG_ROOT" ] && [ -x /usr/bin/berth ]; then
    /usr/bin/berth package removing
  fi
  ;;
esac
