#!/usr/bin/env bash
# A tmux session with the pipeline, the control panel and a log side by side.
# `session.sh` brings it up and attaches to it; `session.sh down` takes it all away.
set -euo pipefail
pipeline="$(cd "$(dirname "$0")" && pwd)/pipeline.toml"
session=fpsframe-example

if [[ "${1:-}" == down ]]; then
  tmux kill-session -t "=$session" 2>/dev/null || true
  exec fps down "$pipeline"
fi

fps up "$pipeline" --tmux
fps wait tilt --frames 100 --timeout 30

if ! tmux has-session -t "=$session" 2>/dev/null; then
  # Commands are given as separate words, so no shell reads them and nothing is typed.
  fps=(env "MILK_SHM_DIR=${MILK_SHM_DIR:-}" "$(command -v fps)")
  tmux new-session -d -s "$session" -x 200 -y 50 -- "${fps[@]}" tui --tmux
  tmux split-window -d -h -l 35% -t "=$session:" -- "${fps[@]}" logs slopes --follow
fi

if [[ -t 0 && -t 1 ]]; then
  if [[ -n "${TMUX:-}" ]]; then verb=switch-client; else verb=attach-session; fi
  exec tmux "$verb" -t "=$session"
fi
