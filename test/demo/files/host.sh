#!/bin/sh
# Runs a command on the demo's host as root, or a shell if none is given.
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"
[ $# -gt 0 ] || set -- bash
exec {{shell .}} "TERM=${TERM:-dumb}" "$@"
