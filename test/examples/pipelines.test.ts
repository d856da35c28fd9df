/** The steps of the example's two pipelines, on a manifest that needs no host. `gh` is a mock. */
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { runOnGitHub, runOnGitLab, writePackage } from '../../fixtures/pipeline.ts';
import { REPOSITORY } from '../../fixtures/project.ts';
import { newProject } from '../support/lab.ts';

const EXAMPLE = join(REPOSITORY, 'examples', 'gitops');
const WORKFLOW = join(EXAMPLE, '.github/workflows/machines.yml');
const LOSS = 'bug,allow data-loss=key';
const slow = { timeout: 180_000 };

function repository() {
  const kept = newProject();
  const settings = {
    VMCTL_PACKAGE: writePackage(kept.path('package')),
    VMCTL_STATE: kept.path('state.db'),
    VMCTL_PASSPHRASE: 'of a test',
  };
  Object.assign(kept.env, settings);
  const jobOn = (resources, env, onStart) => ({
    checkout: newProject().copyExample('gitops').write({ project: 'gitops', resources }),
    artifacts: kept.directory,
    env: { npm_config_offline: 'true', npm_config_cache: kept.path('npm'), ...env },
    onStart,
  });
  const gitHub = (name, event, resources, { labels = '', head = 'abc', onStart = undefined } = {}) => {
    const context = {
      ...{ 'github.event_name': event, 'github.token': 'unused', 'github.event.pull_request.number': '7' },
      "join(github.event.pull_request.labels.*.name, ',')": labels,
      'inputs.labels': event === 'workflow_dispatch' ? labels : '',
      ...{
        'vars.VMCTL_PACKAGE': settings.VMCTL_PACKAGE,
        'vars.LIBVIRT_URI': '',
        'vars.IMAGE': '',
        'secrets.JOIN_TOKEN': '',
      },
      ...{ 'secrets.VMCTL_STATE': settings.VMCTL_STATE, 'secrets.VMCTL_PASSPHRASE': settings.VMCTL_PASSPHRASE },
    };
    const env = {
      PULL_LABELS: labels,
      PULL_HEAD: head,
      GITHUB_TRIGGERING_ACTOR: 'merger',
      GITHUB_REPOSITORY: 'org/shop',
      GITHUB_RUN_ID: '42',
    };
    return runOnGitHub(name, context, jobOn(resources, env, onStart));
  };
  const gitLab = (name, resources, env = {}, onStart = undefined) =>
    runOnGitLab(name, jobOn(resources, { ...settings, ...env }, onStart));
  const lastRun = async () => JSON.parse(await kept.ok('history', '--json'))[0];
  return { kept, gitHub, gitLab, lastRun };
}

const key = { key: { kind: 'local.password' } };
const sleeper = { wait: { kind: 'local.command', create: ['sleep', '60'] } };
const denied = { status: 1, stderr: expect.stringContaining('--deny data-loss refuses') };
const cancel =
  (signal) =>
  async (script, { printed, child }) => {
    if (script.includes('ci.sh apply')) await printed(/wait: creating/).then(() => child.kill(signal));
  };

test('GitHub applies the reviewed plan, guards every other way in, and passes a cancel on', slow, async () => {
  const { kept, gitHub, lastRun } = repository();
  expect(await gitHub('apply', 'push', key, { head: '' })).toMatchObject({
    stderr: expect.stringContaining('no pull request'),
  });
  expect(await gitHub('plan', 'pull_request', key)).toMatchObject({ status: 0 });
  expect(readFileSync(kept.path('comment'), 'utf8')).toContain('- create `key`');
  expect(await gitHub('apply', 'push', {})).toMatchObject({ status: 0 });
  expect(await lastRun()).toMatchObject({
    by: 'merger',
    url: 'https://github.com/org/shop/actions/runs/42',
    changes: [{ address: 'key' }],
  });

  expect(await gitHub('apply', 'workflow_dispatch', {})).toMatchObject(denied);
  expect(await gitHub('plan', 'pull_request', {}, { labels: LOSS })).toMatchObject({ status: 0 });
  expect(await gitHub('apply', 'push', {})).toMatchObject(denied);
  expect(await gitHub('apply', 'push', {}, { labels: LOSS })).toMatchObject({ status: 0 });

  expect(await gitHub('apply', 'workflow_dispatch', sleeper, { onStart: cancel('SIGINT') })).toMatchObject({
    status: 130,
  });
  expect(await lastRun()).toMatchObject({ result: 'interrupted' });
  expect(await gitHub('drift', 'schedule', sleeper)).toMatchObject({ status: 2 });
  expect(readFileSync(kept.path('summary'), 'utf8')).toContain('1 unfinished');
});

test('GitLab does the same', slow, async () => {
  const { kept, gitLab, lastRun } = repository();
  expect(await gitLab('plan', key)).toMatchObject({ status: 0 });
  expect(await gitLab('apply', {}, { GITLAB_USER_LOGIN: 'merger' })).toMatchObject({ status: 0 });
  expect(await lastRun()).toMatchObject({ by: 'merger', changes: [{ address: 'key' }] });
  expect(await gitLab('review', {})).toMatchObject(denied);
  expect(await gitLab('review', {}, { CI_MERGE_REQUEST_LABELS: LOSS })).toMatchObject({ status: 0 });
  expect(await gitLab('plan', { ...key, ...sleeper })).toMatchObject({ status: 0 });
  expect(await gitLab('apply', {}, {}, cancel('SIGTERM'))).toMatchObject({ status: 143 });
  expect(await gitLab('drift', key)).toMatchObject({ status: 2 });
  expect(existsSync(kept.path('drift.md'))).toBe(true);
});

test('the jobs that work on the stack share one queue', () => {
  const { jobs } = parse(readFileSync(WORKFLOW, 'utf8'));
  expect(jobs.drift.concurrency).toEqual(jobs.apply.concurrency);
  expect(jobs.apply.concurrency).toMatchObject({ 'cancel-in-progress': false });
  const { plan, apply, drift } = parse(readFileSync(join(EXAMPLE, '.gitlab-ci.yml'), 'utf8'));
  expect([plan, apply, drift].map((job) => job.resource_group)).toEqual(Array(3).fill('vmctl-$VMCTL_STACK'));
});

test.skipIf(spawnSync('actionlint', ['-version']).error)('actionlint accepts the workflow', () => {
  expect(spawnSync('actionlint', [WORKFLOW], { encoding: 'utf8' })).toMatchObject({ status: 0, stdout: '' });
});
