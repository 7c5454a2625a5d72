#!/bin/sh
# Stands in for pi: a job asks for one call, which costs a dollar and writes one file. ~/notes/calls has a line for each.

while read -r line; do
  case $line in
    *'"get_state"'*) echo '{"type":"response","command":"get_state","success":true,"data":{"model":{"provider":"scripted","id":"worker","cost":{"input":1}}}}' ;;
    *'"get_available_models"'*) echo '{"type":"response","command":"get_available_models","success":true,"data":{"models":[{"provider":"scripted","id":"worker"}]}}' ;;
    *'"type":"prompt"'*)
      echo '{"type":"turn_start"}'
      printf '%s\n' '{"type":"extension_ui_request","id":"1","method":"input","title":"pi-actors","placeholder":"{\"ask\":\"permit\"}"}' ;;
    *'"extension_ui_response"'*'\"go\"'*)
      echo "$PI_JOB_ID $PI_JOB_REPORT_PATH" >>~/notes/calls
      echo $$ >"$PI_JOB_ID.txt"
      echo '{"type":"message_end","message":{"role":"assistant","stopReason":"stop","content":[{"type":"text","text":"Done."}],"usage":{"totalTokens":100,"cost":{"total":1}}}}'
      echo '{"type":"agent_settled"}' ;;
    *'"extension_ui_response"'* | *'"type":"abort"'*) echo '{"type":"agent_settled"}' ;;
  esac
done
