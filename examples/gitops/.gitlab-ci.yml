# The runners need vmctl, curl, and a route to the hypervisor and to PostgreSQL.
# Set these CI/CD variables: LIBVIRT_DEFAULT_URI, VMCTL_STATE, VMCTL_PASSPHRASE, VMCTL_VAR_image, VMCTL_VAR_join_token,
# and COMMENT_TOKEN, which may write notes. Add a nightly schedule for the drift job.
stages: [plan, apply]

review:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_LABELS =~ /allow-data-loss/
      variables: { DENY: none }
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script: [./ci.sh plan]
  after_script:
    - >-
      [ ! -s plan.md ] || curl --fail --silent --header "PRIVATE-TOKEN: $COMMENT_TOKEN" --data-urlencode body@plan.md
      "$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"

# Artifacts do not pass from a merge request to the branch, so the merged commit is planned again.
plan:
  stage: plan
  rules: &merged
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE != "schedule"
  script: [./ci.sh plan] # to allow a loss of data, run the pipeline by hand with DENY=none
  artifacts:
    when: always
    paths: [plan.md, plan.vmctl]

apply:
  stage: apply
  rules: *merged
  needs: [plan]
  resource_group: vmctl
  script: [./ci.sh apply]

drift:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script: [./ci.sh drift]
  artifacts:
    when: always
    paths: [drift.md]
