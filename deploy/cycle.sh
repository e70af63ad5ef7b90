#!/usr/bin/env bash
# The nightly and the weekly work of a coordinator or of a bank, to run from cron. docs/cycle.md explains it.
#
#   cycle.sh SETTINGS nightly|weekly
#
# A quiet night prints nothing, so cron mails only what someone should read.
set -euo pipefail
umask 077

[[ $# = 2 && $2 =~ ^(nightly|weekly)$ ]] || { echo "usage: $0 SETTINGS nightly|weekly" >&2; exit 2; }
FEDFRAUD=(fedfraud) HUB='' SIGNALS=yes LABEL_DELAY=7 TOLERANCE=0.02 READING=()
source "$(realpath "$1")"
TODAY=${TODAY:-$(date +%F)}
out=${REPORTS:?name a folder for reports}/$TODAY-$2
mkdir -p "$out"

days_ago() { date -u -d "$TODAY - $1 days" +%F; }

# Runs fedfraud with its output in the day's log, and shows the warnings and errors.
logged() {
  local status=0 unmeasured='The signal table starts on'  # Only of rows before the days that are measured.
  "${FEDFRAUD[@]}" "$@" > "$out/last.log" 2>&1 || status=$?
  case $status in
    0 | 3 | 4) grep -iE '^warning|should not replace' "$out/last.log" | grep -v "$unmeasured" || true ;;
    *) cat "$out/last.log" ;;
  esac
  cat "$out/last.log" >> "$out/log" && rm "$out/last.log"
  return $status
}

# The model file that the service has been ordered to use in a role: order or shadow.
ordered() {
  local order=$SERVED.versions/$1.toml
  [[ -f $order ]] && echo "$SERVED.versions/$(grep -oE '[0-9a-f]{16}' "$order" | tail -n 1).fedfraud"
}

evaluate() {
  local signals=()
  [[ -f $SITE/signals.fedfraud ]] && signals=(--signals "$SITE/signals.fedfraud")
  logged evaluate "$1" "$EXPORT" --no-past --out "$out" "${signals[@]}" "${READING[@]}" "${@:2}"
}

coordinator_nightly() { [[ $SIGNALS = no ]] || logged server signals "$HUB" "$JOB"; }

coordinator_weekly() {
  logged server train "$HUB" "$JOB" --out "$out"
  echo "Trained: $out/report.html"
}

bank_nightly() { evaluate "$(ordered order || echo "$SERVED")" --since "$(days_ago 1)" --require-stable; }

# Last week's model is judged on the labels that have settled since it was trained, which it cannot have
# seen. This week's then takes its place in the shadow.
bank_weekly() {
  local champion challenger latest=$SITE/models/latest.fedfraud status=0
  champion=$(ordered order || echo "$SERVED")
  if challenger=$(ordered shadow); then
    evaluate "$challenger" --against "$champion" --require-better --tolerance "$TOLERANCE" \
      --since "$(days_ago $((LABEL_DELAY + 7)))" --until "$(days_ago $((LABEL_DELAY + 1)))" || status=$?
    case $status in
      0) logged switch "$SERVED" "$challenger"; champion=$challenger; echo "Promoted: $out/report.html" ;;
      3) logged switch "$SERVED" --shadow --back; echo "Not promoted: $out/report.html" ;;
      *) return $status ;;
    esac
  fi
  if cmp -s "$latest" "$champion" || cmp -s "$latest" "${challenger:-/dev/null}"; then
    echo "No new model has arrived."
  else
    logged switch "$SERVED" "$latest" --shadow
    echo "This week's model is in the shadow."
  fi
}

if [[ $HUB ]]; then "coordinator_$2"; else "bank_$2"; fi
