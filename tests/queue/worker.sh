# Stands in for pi for each job that has a shell script, and for the preflight. Any other job gets the real pi.
# A script has $TRY, which counts its runs from 1, and `report STATUS SUMMARY`.

script=$TEST_HOME/notes/jobs/$PI_JOB_ID.sh
[ -z "$PI_JOB_ID" ] || [ -e "$script" ] || exec pi "$@"

case $* in *scripted/manager*) id=manager ;; *) id=worker ;; esac
model='{"provider":"scripted","id":"'$id'"}'

report() {
  echo '{"status":"'"$1"'","summary":"'"$2"'","deliverables":[],"evidence":[]}' >"$PI_JOB_REPORT_PATH"
}

while read -r line; do
  case $line in
    *'"type":"get_state"'*) echo '{"type":"response","command":"get_state","success":true,"data":{"model":'"$model"'}}' ;;
    *'"type":"get_available_models"'*) echo '{"type":"response","command":"get_available_models","success":true,"data":{"models":['"$model"']}}' ;;
    *'"type":"prompt"'*)
      echo '{"type":"turn_start"}'
      echo "$PI_JOB_ID" >>~/notes/starts
      TRY=$(grep -cxF "$PI_JOB_ID" ~/notes/starts)
      (. "$script") </dev/null >&2
      echo '{"type":"message_end","message":{"role":"assistant","stopReason":"stop","content":[{"type":"text","text":"Done."}],"usage":{"totalTokens":100}}}'
      echo '{"type":"agent_settled"}'
      ;;
  esac
done
