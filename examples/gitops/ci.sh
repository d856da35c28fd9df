#!/bin/sh
# All that a pipeline does with vmctl. Usage: ci.sh plan | apply | drift
#
#   VMCTL_STATE       a postgres:// URL, or the path of a SQLite file that the pipeline keeps between jobs
#   VMCTL_PASSPHRASE  encrypts the state and the saved plan
#   VMCTL_VAR_name    the manifest's variables
#   DENY              the impact that fails a plan or an apply: data-loss (the default), restart, or none
set -eu
cd "$(dirname "$0")"

deny=--deny=${DENY:-data-loss}
[ "${DENY:-}" != none ] || deny=

case ${1:-} in
plan) # Leaves plan.md for the reviewers, and plan.vmctl for the apply.
  vmctl plan --markdown --out plan.vmctl ${deny:+"$deny"} >plan.md
  ;;
apply) # Without a reviewed plan it converges on the checkout, which also finishes what a killed job began.
  if [ -f plan.vmctl ]; then
    vmctl apply plan.vmctl --lock-timeout 30m
  else
    vmctl apply --auto-approve --lock-timeout 30m ${deny:+"$deny"}
  fi
  ;;
drift) # Leaves drift.md, and exits with 2 if a host was changed by hand.
  vmctl plan --drift --markdown --detailed-exitcode >drift.md
  ;;
*)
  echo "usage: $0 plan | apply | drift" >&2
  exit 64
  ;;
esac
