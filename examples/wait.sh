#!/bin/sh
# Usage: wait.sh MODEL APPLICATION [SECONDS]
# Waits until the application's config is in effect and its pods are ready. Needs juju and jq.
# Exits 0 once it is active, 1 if it is blocked, and 2 if the time runs out.
deadline=$(($(date +%s) + ${3:-1800}))
while :; do
    # No result means that there is no leader yet, or that Juju is away for a moment.
    result=$(juju run -m "$1" "$2/leader" reconcile --wait=5m --format=json | jq -r '.[].results.json // empty')
    printf '%s' "$result" | jq -r '"\(.status): \(.message)"'
    case $(printf '%s' "$result" | jq -r '"\(.status) \(.finished)"') in
    "active true") exit 0 ;;
    blocked*) exit 1 ;;
    esac
    [ "$(date +%s)" -lt "$deadline" ] || exit 2
    sleep 5
done
