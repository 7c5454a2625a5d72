#!/bin/bash
# Stands in for pi: it passes the preflight, and runs its first argument for each prompt, as a model's one shell call.
# That script can call `report STATUS SUMMARY`.

report() {
  echo '{"status":"'"$1"'","summary":"'"$2"'"}' >"$PI_JOB_REPORT_PATH"
}

model='{"provider":"scripted","id":"worker"}'

while read -r line; do
  case $line in
    *'"type":"get_state"'*) echo '{"type":"response","command":"get_state","success":true,"data":{"model":'"$model"'}}' ;;
    *'"type":"get_available_models"'*) echo '{"type":"response","command":"get_available_models","success":true,"data":{"models":['"$model"']}}' ;;
    *'"type":"prompt"'*)
      echo '{"type":"turn_start"}'
      echo '{"type":"tool_execution_start","toolCallId":"call","toolName":"bash","args":{"command":"its script"}}'
      (eval "$1") </dev/null >&2
      echo '{"type":"tool_execution_end","toolCallId":"call","toolName":"bash","result":{"content":[]},"isError":false}'
      echo '{"type":"message_end","message":{"role":"assistant","stopReason":"stop","content":[{"type":"text","text":"Done."}],"usage":{"totalTokens":100}}}'
      echo '{"type":"agent_settled"}'
      ;;
  esac
done
