#!/bin/sh
# All that a pipeline does with vmctl. Usage: ci.sh install | plan | apply | drift
#
#   VMCTL_PACKAGE     for install: the URL or path of vmctl's tarball, or a git URL with a commit
#   VMCTL_STATE       a postgres:// URL, or the path of a SQLite file that the pipeline keeps between jobs
#   VMCTL_STACK       the stack, if it is not the default
#   VMCTL_PASSPHRASE  encrypts the state and the saved plan
#   VMCTL_VAR_name    the manifest's variables
#   DENY              the impact that fails a plan or an apply: data-loss (the default), restart, or none
#   LABELS            comma-separated. Each "allow IMPACT=ADDRESS" among them is one exception to DENY.
#
# vmctl is started with exec, so that the signal of a cancelled job reaches it.
set -euf
cd "$(dirname "$0")"
PATH=$PWD/.tools/bin:$PATH
step=${1:-}

# Every plan and every apply gets these guards as "$@".
set -- --policy policy.yaml
[ "${DENY:-}" = none ] || set -- "$@" --deny "${DENY:-data-loss}"
IFS=,
for label in ${LABELS:-}; do
  case $label in "allow "*) set -- "$@" "--allow=${label#allow }" ;; esac
done

case $step in
install)
  exec npm install --global --prefix .tools --install-links -- "${VMCTL_PACKAGE:?is not set}"
  ;;
plan) # Leaves plan.md for the reviewers, and plan.vmctl for the apply.
  exec vmctl plan --markdown --out plan.vmctl "$@" >plan.md
  ;;
apply) # Without a reviewed plan it converges on the checkout, which also finishes what a killed job began.
  [ ! -f plan.vmctl ] || exec vmctl apply plan.vmctl --lock-timeout 30m "$@"
  exec vmctl apply --auto-approve --lock-timeout 30m "$@"
  ;;
drift) # Leaves drift.md, and exits with 2 if a host was changed by hand or an apply is unfinished.
  exec vmctl plan --drift --markdown --detailed-exitcode >drift.md
  ;;
*)
  echo "usage: $0 install | plan | apply | drift" >&2
  exit 64
  ;;
esac
