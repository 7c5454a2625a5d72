# Stands in for pi, and does each job by running the shell command that is its first argument.

while read -r line; do
  case $line in
    *'"get_state"'*) echo '{"type":"response","command":"get_state","success":true,"data":{"model":{"provider":"scripted","id":"worker"}}}' ;;
    *'"get_available_models"'*) echo '{"type":"response","command":"get_available_models","success":true,"data":{"models":[{"provider":"scripted","id":"worker"}]}}' ;;
    *'"type":"prompt"'*)
      echo '{"type":"turn_start"}'
      eval "$1" </dev/null >&2
      echo '{"type":"message_end","message":{"role":"assistant","stopReason":"stop","content":[{"type":"text","text":"Done."}],"usage":{"totalTokens":100}}}'
      echo '{"type":"agent_settled"}' ;;
  esac
done
