# The runners need Node and curl, which this image has, and a route to the hypervisor and to PostgreSQL.
# Set these CI/CD variables: VMCTL_PACKAGE, LIBVIRT_DEFAULT_URI, VMCTL_STATE, VMCTL_PASSPHRASE, VMCTL_VAR_image,
# VMCTL_VAR_join_token, and COMMENT_TOKEN, which may write notes. Add a nightly schedule for the drift job.
# To let a merge request lose data, give it a label such as "allow data-loss=node[0]". After the merge, run the pipeline
# by hand with that text as LABELS.
stages: [plan, apply]

variables:
  VMCTL_STACK: default

default:
  image: node:24
  before_script: [./ci.sh install]

# A cancelled job signals the script's shell, so each job ends with exec.
review:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    LABELS: $CI_MERGE_REQUEST_LABELS
  interruptible: true
  script: [exec ./ci.sh plan]
  after_script:
    - >-
      [ ! -s plan.md ] || curl --fail --silent --header "PRIVATE-TOKEN: $COMMENT_TOKEN" --data-urlencode body@plan.md
      "$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"

# Artifacts do not pass from a merge request to the branch, so the merged commit is planned again.
plan:
  stage: plan
  rules: &merged
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE != "schedule"
  resource_group: vmctl-$VMCTL_STACK
  script: [exec ./ci.sh plan]
  artifacts:
    when: always
    paths: [plan.md, plan.vmctl]

apply:
  stage: apply
  rules: *merged
  needs: [plan]
  resource_group: vmctl-$VMCTL_STACK
  script: [exec ./ci.sh apply]

drift:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: vmctl-$VMCTL_STACK
  script: [exec ./ci.sh drift]
  artifacts:
    when: always
    paths: [drift.md]
