# The runners need gh, and a route to the hypervisor and to PostgreSQL.
# Set the variables VMCTL_PACKAGE, LIBVIRT_URI and IMAGE, and the secrets VMCTL_STATE, VMCTL_PASSPHRASE and JOIN_TOKEN.
# To let a pull request lose data, give it a label such as "allow data-loss=node[0]".
name: machines

on:
  pull_request:
    branches: [main]
    types: [opened, synchronize, reopened, labeled, unlabeled]
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch: # applies main as it stands: after a killed job, or a plan that went stale
    inputs:
      labels:
        description: Exceptions, as in "allow data-loss=node[0]"
        required: false

permissions: {}

env:
  VMCTL_STACK: default
  VMCTL_PACKAGE: ${{ vars.VMCTL_PACKAGE }}
  LIBVIRT_DEFAULT_URI: ${{ vars.LIBVIRT_URI }}
  VMCTL_STATE: ${{ secrets.VMCTL_STATE }}
  VMCTL_PASSPHRASE: ${{ secrets.VMCTL_PASSPHRASE }}
  VMCTL_VAR_image: ${{ vars.IMAGE }}
  VMCTL_VAR_join_token: ${{ secrets.JOIN_TOKEN }}

# A cancelled job signals only the step's own shell, so each step that runs vmctl uses exec.
jobs:
  plan:
    if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    permissions: { contents: read, pull-requests: write }
    concurrency: { group: "vmctl-plan-${{ github.event.pull_request.number }}", cancel-in-progress: true }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 24 }
      - run: ./ci.sh install
      - run: exec ./ci.sh plan
        env:
          LABELS: ${{ join(github.event.pull_request.labels.*.name, ',') }}
      - if: ${{ !cancelled() }}
        run: if [ -s plan.md ]; then gh pr comment "$NUMBER" --body-file plan.md; fi
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
      - uses: actions/upload-artifact@v4
        with: { name: plan, path: plan.vmctl, if-no-files-found: error }

  apply:
    if: github.ref == 'refs/heads/main' && (github.event_name == 'push' || github.event_name == 'workflow_dispatch')
    runs-on: self-hosted
    permissions: { contents: read, actions: read, pull-requests: read }
    concurrency: { group: vmctl-default, cancel-in-progress: false } # one group for each stack
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 24 }
      - run: ./ci.sh install
      - name: Drop any plan that was committed
        run: rm -f plan.vmctl
      - name: Fetch the plan that was reviewed
        id: reviewed
        if: github.event_name == 'push'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          pulls="repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls"
          head=$(gh api "$pulls" --jq '.[0].head.sha // empty')
          : "${head:?no pull request made this commit. Run the workflow by hand to apply it}"
          run=$(gh run list --workflow machines.yml --event pull_request --commit "$head" --status success --json databaseId --jq '.[0].databaseId // empty')
          gh run download "${run:?its pull request has no plan that passed}" --name plan
          labels=$(gh api "$pulls" --jq '[.[0].labels[].name] | join(",")')
          echo "labels=$labels" >>"$GITHUB_OUTPUT"
      - run: exec ./ci.sh apply
        env:
          LABELS: ${{ steps.reviewed.outputs.labels || inputs.labels }}

  drift:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    permissions: { contents: read }
    concurrency: { group: vmctl-default, cancel-in-progress: false }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 24 }
      - run: ./ci.sh install
      - run: exec ./ci.sh drift
      - if: ${{ !cancelled() }}
        run: if [ -s drift.md ]; then cat drift.md >>"$GITHUB_STEP_SUMMARY"; fi
