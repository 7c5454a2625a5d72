#!/bin/sh
# Stands in for pi where the real one is too heavy: it passes the preflight, and finishes a job at once.
# A prompt with "stand-in: wait" in it keeps the job running until it is steered with "go on".
# One with "stand-in: report" has it say that no change is needed.

while read -r line; do
  case $line in
    *'"get_state"'*) echo '{"type":"response","command":"get_state","success":true,"data":{"model":{"provider":"scripted","id":"worker"}}}'; continue ;;
    *'"get_available_models"'*) echo '{"type":"response","command":"get_available_models","success":true,"data":{"models":[{"provider":"scripted","id":"worker"}]}}'; continue ;;
    *'"type":"prompt"'*'stand-in: wait'*) echo '{"type":"turn_start"}'; continue ;;
    *'"type":"prompt"'*'stand-in: report'*) echo '{"status":"completed","summary":"No change is needed.","data":{"risk":2,"notes":["none"]}}' >"$PI_JOB_REPORT_PATH" ;;
    *'"type":"prompt"'* | *'"type":"steer"'*'go on'*) ;;
    *) continue ;;
  esac
  echo '{"type":"turn_start"}
{"type":"message_end","message":{"role":"assistant","stopReason":"stop","content":[{"type":"text","text":"Done."}],"usage":{"totalTokens":100}}}
{"type":"agent_settled"}'
done
