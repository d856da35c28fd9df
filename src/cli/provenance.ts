/** Where a run comes from: the checkout that the project is in, and the CI job. */
import { execFile } from 'node:child_process';
import { existsSync, realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { Provenance } from '../state/history.ts';

const GIT_TIMEOUT_MS = 5000;

function isInCheckout(directory: string): boolean {
  return existsSync(join(directory, '.git')) || (dirname(directory) !== directory && isInCheckout(dirname(directory)));
}

/** Undefined if git is missing, fails, or has nothing to say. */
function git(directory: string, ...args: string[]): Promise<string | undefined> {
  if (!isInCheckout(realpathSync(directory))) return Promise.resolve(undefined);
  const options = { cwd: directory, timeout: GIT_TIMEOUT_MS };
  return new Promise((resolve) =>
    execFile('git', ['--no-optional-locks', '-c', 'core.fsmonitor=false', ...args], options, (error, text) =>
      resolve((!error && text.trim()) || undefined),
    ),
  );
}

/** The same for the HTTPS and the SSH address of a repository, and without a user or a token. */
export function plainRemote(url: string): string {
  const [, host = '', path = url] = /^(?:\w[\w+]*:\/\/)?(?:[^/]*@)?([^/:]+)(?::\d+(?=\/))?[:/]+(.*)$/.exec(url) ?? [];
  return `${host}/${path}`
    .replace(/[?#].*/, '')
    .replace(/(\.git)?\/*$/, '')
    .toLowerCase();
}

/** A folder's name has no slash, and a place in a repository always has. */
export async function originOf(directory: string): Promise<string> {
  const [remote, prefix = ''] = await Promise.all([
    git(directory, 'config', '--get', 'remote.origin.url'),
    git(directory, 'rev-parse', '--show-prefix'),
  ]);
  return remote ? `${plainRemote(remote)}//${prefix}`.replace(/\/+$/, '') : basename(realpathSync(directory));
}

/** GitHub, Gitea and Forgejo Actions, GitLab, Jenkins, Buildkite and CircleCI. Any other job can set vmctl's own two. */
function jobOf(env: NodeJS.ProcessEnv): Provenance {
  const first = (...names: string[]) => names.map((name) => env[name]).find(Boolean);
  const { GITHUB_SERVER_URL, GITHUB_REPOSITORY, GITHUB_RUN_ID } = env;
  const onGitHub =
    GITHUB_RUN_ID && `${GITHUB_SERVER_URL ?? 'https://github.com'}/${GITHUB_REPOSITORY}/actions/runs/${GITHUB_RUN_ID}`;
  return {
    actor: first(
      'VMCTL_ACTOR',
      'GITHUB_TRIGGERING_ACTOR',
      'GITHUB_ACTOR',
      'GITLAB_USER_LOGIN',
      'BUILD_USER_ID',
      'BUILDKITE_BUILD_CREATOR',
      'CIRCLE_USERNAME',
    ),
    commit: first('GITHUB_SHA', 'CI_COMMIT_SHA', 'GIT_COMMIT', 'BUILDKITE_COMMIT', 'CIRCLE_SHA1'),
    url:
      first('VMCTL_JOB_URL') ??
      (onGitHub || first('CI_JOB_URL', 'BUILD_URL', 'BUILDKITE_BUILD_URL', 'CIRCLE_BUILD_URL')),
  };
}

/** The checkout outranks the job on the commit, since a job may check out another. */
export async function provenanceOf(directory: string): Promise<Provenance> {
  const job = jobOf(process.env);
  const [commit, edits] = await Promise.all([
    git(directory, 'rev-parse', '--verify', '--quiet', 'HEAD'),
    git(directory, 'status', '--porcelain', '--untracked-files=no', '--', '.'),
  ]);
  return { ...job, commit: commit ?? job.commit, modified: edits ? true : undefined };
}
