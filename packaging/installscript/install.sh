#!/bin/sh
# Runs `berth join` with these arguments.
{
set -eu
exec berth join "$@"
}
