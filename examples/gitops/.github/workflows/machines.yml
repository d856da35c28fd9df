# The runners need vmctl, gh, and a route to the hypervisor and to PostgreSQL.
name: vmctl

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch: # applies main as it stands: after a killed job, or a plan that went stale

env:
  GH_TOKEN: ${{ github.token }}
  LIBVIRT_DEFAULT_URI: ${{ vars.LIBVIRT_URI }}
  VMCTL_STATE: ${{ secrets.VMCTL_STATE }}
  VMCTL_PASSPHRASE: ${{ secrets.VMCTL_PASSPHRASE }}
  VMCTL_VAR_image: ${{ vars.IMAGE }}
  VMCTL_VAR_join_token: ${{ secrets.JOIN_TOKEN }}

jobs:
  plan:
    if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    permissions: { contents: read, pull-requests: write }
    steps:
      - uses: actions/checkout@v4
      - run: ./ci.sh plan
        env:
          DENY: ${{ contains(github.event.pull_request.labels.*.name, 'allow-data-loss') && 'none' || 'data-loss' }}
      - if: ${{ !cancelled() }}
        run: if [ -s plan.md ]; then gh pr comment ${{ github.event.pull_request.number }} --body-file plan.md; fi
      - uses: actions/upload-artifact@v4
        with: { name: plan, path: plan.vmctl }

  apply:
    if: github.event_name == 'push' || github.event_name == 'workflow_dispatch'
    runs-on: self-hosted
    permissions: { contents: read, actions: read, pull-requests: read }
    steps:
      - uses: actions/checkout@v4
      - name: Fetch the plan that was reviewed
        if: github.event_name == 'push'
        run: |
          head=$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" --jq '.[0].head.sha')
          run=$(gh run list --workflow vmctl.yml --event pull_request --commit "$head" --json databaseId --jq '.[0].databaseId')
          gh run download "$run" --name plan
      - run: ./ci.sh apply

  drift:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@v4
      - run: ./ci.sh drift
      - if: ${{ !cancelled() }}
        run: cat drift.md >>"$GITHUB_STEP_SUMMARY"
