#!/bin/sh
# A tracker's `report` for GitLab: adds a note to the issue for each outcome but `running`. It needs glab and jq.
set -eu
outcome=$(cat)
field() { printf '%s' "$outcome" | jq -r ".$1"; }
[ "$(field status)" = running ] && exit 0
glab api --method POST "projects/:id/issues/$(field id)/notes" --raw-field "body=$(field text)" >/dev/null
