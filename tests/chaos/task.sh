#!/bin/bash
# task.sh LABEL SECONDS MANNER: marks its start and its end in the folder that it runs in.
# MANNER is plain, fails, fails-first, or untidy, which leaves a file and a process behind.
label=$1 seconds=$2 manner=$3 task=${ROTA_TASK_ID:-0} status=0 began=$EPOCHREALTIME
mark() { echo "$label $ROTA_JOB_ID $task ${RANK:-0} $ROTA_HOST $began $*" >>marks; }

mark
case $manner in
    fails) status=3 ;;
    fails-first) mkdir "tried/$ROTA_JOB_ID.$task" 2>/dev/null && status=3 ;;
    untidy) echo litter >"$TMPDIR/litter" && (setsid sleep 86400 &) ;;
esac
sleep "$seconds"
mark "$EPOCHREALTIME" $status
exit $status
