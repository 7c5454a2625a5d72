#!/usr/bin/env bash
# Draws top.svg, the README's picture: `pi-actors top` on the demo's batch. It needs tmux.
# Usage: assets/top.sh [PATH_OF_PI_ACTORS]
set -euo pipefail
export LC_ALL=C.UTF-8

program=$(realpath "$(command -v "${1:-pi-actors}")")
columns=110 rows=20
scratch=$(mktemp -d)
terminal() { tmux -u -f /dev/null -S "$scratch/tmux" "$@"; }
trap 'terminal kill-server 2>/dev/null; rm -rf "$scratch"' EXIT

TMPDIR=$scratch "$program" demo >/dev/null
terminal new-session -d -x $columns -y $rows env -u NO_COLOR "$program" -C "$scratch"/pi-actors-demo-*/project top
for _ in {1..100}; do
  screen=$(terminal capture-pane -p -e)
  [[ $screen == *boaster* ]] && break
  sleep 0.1
done
[[ $screen == *boaster* ]] || { echo "top did not show the demo's jobs" >&2; exit 1; }

palette=('#484f58' '#ff7b72' '#3fb950' '#d29922' '#58a6ff' '#bc8cff' '#39c5cf' '#e6edf3' '#8b949e')
plain=${palette[7]}
colour=$plain bold='' dim='' reversed=''

# Takes the parameters of one SGR escape sequence.
set_style() {
  while (($#)); do
    case $1 in
      0) colour=$plain bold='' dim='' reversed='' ;;
      1) bold=1 ;;
      2) dim=1 ;;
      7) reversed=1 ;;
      22) bold='' dim='' ;;
      27) reversed='' ;;
      3[0-7]) colour=${palette[$1 - 30]} ;;
      38) colour=${palette[$3]:-$plain}; shift 2 ;;
      48) shift 2 ;;
      39) colour=$plain ;;
    esac
    shift
  done
}

# Draws a text at a column and a row. A cell is 8 by 18 pixels, whatever font the reader has.
draw() {
  local text=$1 x=$((12 + $2 * 8)) y=$((10 + $3 * 18)) indent=${1%%[! ]*}
  [[ $reversed ]] && echo "<rect x='$x' y='$y' width='$((${#text} * 8))' height='18' fill='#30363d'/>"
  # Some viewers drop the spaces at a text's ends.
  read -r text <<<"$text"
  [[ $text ]] || return 0
  echo "<text x='$((x + ${#indent} * 8))' y='$((y + 13))' textLength='$((${#text} * 8))'" \
    "fill='$colour'${bold:+ font-weight=\"bold\"}${dim:+ opacity=\".65\"}>$(
      sed 's/&/\&amp;/g; s/</\&lt;/g; s/ /\xc2\xa0/g' <<<"$text")</text>"
}

{
  echo "<svg xmlns='http://www.w3.org/2000/svg' width='$((columns * 8 + 24))' height='$((rows * 18 + 20))'" \
    "font-family='DejaVu Sans Mono, Menlo, Consolas, monospace' font-size='13.3'>"
  echo "<rect width='100%' height='100%' rx='6' fill='#0d1117'/>"
  piece=$'^([^\e]*)(\e\\[([0-9;]*)m)?(.*)$' row=0
  while IFS= read -r line; do
    column=0
    while [[ $line && $line =~ $piece ]]; do
      text=${BASH_REMATCH[1]} style=${BASH_REMATCH[3]} line=${BASH_REMATCH[4]}
      draw "$text" $column $row
      column=$((column + ${#text}))
      IFS=';' read -ra parameters <<<"$style"
      set_style "${parameters[@]}"
    done
    row=$((row + 1))
  done <<<"$screen"
  echo '</svg>'
} >"$(dirname "$0")/top.svg"
