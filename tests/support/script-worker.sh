# Stands in for pi for each job that has a shell script, for each model that has a list of replies, and for the
# preflight. Anything else gets the real pi.
# A script has $TRY, which counts its runs from 1, $MODEL, and `report STATUS SUMMARY`.

MODEL=worker
for name in manager reviewer strong; do
  case $* in *scripted/$name*) MODEL=$name ;; esac
done
model='{"provider":"scripted","id":"'$MODEL'"}'
script=$TEST_HOME/notes/jobs/$PI_JOB_ID.sh
replies=$TEST_HOME/notes/replies-$MODEL

if [ "$PI_JOB_ID" = manager ] && [ -e ~/notes/hold-the-manager ]; then
  hold manager
fi
if [ -n "$PI_JOB_ID" ] && [ ! -e "$replies" ]; then
  # A reviewer has the id of the job that it reviews.
  [ -e "$script" ] && [ $MODEL != reviewer ] || exec pi "$@"
fi

report() {
  echo '{"status":"'"$1"'","summary":"'"$2"'","deliverables":[],"evidence":[]}' >"$PI_JOB_REPORT_PATH"
}

while read -r line; do
  case $line in
    *'"type":"get_state"'*) echo '{"type":"response","command":"get_state","success":true,"data":{"model":'"$model"'}}' ;;
    *'"type":"get_available_models"'*) echo '{"type":"response","command":"get_available_models","success":true,"data":{"models":['"$model"']}}' ;;
    *'"type":"prompt"'*)
      echo '{"type":"turn_start"}'
      if [ -e "$replies" ]; then
        printf '%s\n' "$line" >>~/notes/prompts-$MODEL
        reply=$(head -n $(wc -l <~/notes/prompts-$MODEL) "$replies" | tail -n 1)
      else
        echo "$PI_JOB_ID" >>~/notes/starts
        TRY=$(grep -cxF "$PI_JOB_ID" ~/notes/starts)
        (. "$script") </dev/null >&2
        reply='"Done."'
      fi
      printf '{"type":"message_end","message":{"role":"assistant","stopReason":"stop","content":[{"type":"text","text":%s}],"usage":{"totalTokens":100}}}\n' "$reply"
      echo '{"type":"agent_settled"}'
      ;;
  esac
done
