#!/bin/sh
# With no command, compares the image's environments. Any other arguments are attnbench's.
set -euf

# shellcheck source=/dev/null # bake.py writes it
. /opt/attnbench/settings

# `docker run --user` may name a user who has no home and no name, and torch asks for both.
if [ ! -w "${HOME:-/nonexistent}" ]; then
    HOME=$(mktemp -d /tmp/attnbench-home.XXXXXX)
fi
export HOME USER="${USER:-attnbench}"

# shellcheck disable=SC2086 # a list of words
case ${1:--} in
-h | --help | --version) ;;
-*)
    case $ATTNBENCH_ENVS in
    *' '*) set -- compare $ATTNBENCH_ENVS "$@" ;;
    *) set -- run --env $ATTNBENCH_ENVS "$@" ;;
    esac
    ;;
esac

if [ "$PWD" = /results ] && [ ! -w /results ]; then
    # shellcheck disable=SC2016 # for the user's shell to expand
    echo "attnbench: user $(id -u) cannot write to /results." 'Mount a folder of yours, with --user "$(id -u):$(id -g)".' >&2
fi
exec attnbench "$@"
