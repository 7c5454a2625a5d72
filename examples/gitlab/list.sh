#!/bin/sh
# A tracker's `command` for GitLab: prints this project's open issues that have the label in $1. It needs glab and jq.
set -eu
# A listing that fails must fail this script, so it does not go straight into a pipe.
issues=$(glab api --paginate "projects/:id/issues?state=opened&per_page=100&labels=$(jq -rn --arg label "$1" '$label | @uri')")
printf '%s' "$issues" | jq -c '.[] | {id: .iid, title, body: .description, url: .web_url}'
