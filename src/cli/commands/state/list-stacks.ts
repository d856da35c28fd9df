/** `vmctl stack list`. It needs no passphrase. */
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { isSharedDatabase } from '../../../state/open.ts';
import { distinct } from '../../../util/json.ts';
import type { Handler } from '../../definitions/command.ts';
import type { Invocation } from '../../invocation.ts';
import { renderTable, renderTime } from '../../render/values.ts';
import { headerOf, projectOf, withStore } from '../../state-access.ts';

async function storedStacks(
  invocation: Invocation,
  project: string | undefined,
): Promise<{ project?: string; stack: string }[]> {
  const { state, chdir, stack } = invocation.options;
  if (isSharedDatabase(state))
    return withStore(invocation, async ({ backend }) => (await backend.stacks?.()) ?? [], { claim: undefined });
  if (state) return [{ project, stack }];
  const folder = join(chdir, '.vmctl');
  const names = existsSync(folder) ? readdirSync(folder) : [];
  return names
    .flatMap((name) => /^(\w[\w.-]{0,63})\.db$/.exec(name)?.[1] ?? [])
    .map((name) => ({ project, stack: name }));
}

export const list: Handler<{ readonly all?: boolean }> = async (invocation) => {
  const { options, out, err } = invocation;
  const [own, { stacks: listed }] = [await projectOf(invocation), await headerOf(invocation)];
  const everyones = await storedStacks(invocation, own);
  const stored = everyones.filter(({ project }) => options.all || project === own);
  // Until its next apply, a stack that is older than the project's name does not have that name.
  for (const { stack } of own && !options.all ? everyones.filter(({ project }) => !project) : [])
    if (await withStore(invocation, (store) => store.summary(), { stack })) stored.push({ project: own, stack });
  const declared = options.state && !isSharedDatabase(options.state) ? [] : [...listed.keys()];
  const keys = distinct(
    [...stored, ...declared.map((stack) => ({ project: own, stack }))].map(
      ({ project = '', stack }) => `${project}/${stack}`,
    ),
  );

  const stacks = [];
  for (const [project, stack = ''] of keys.sort().map((key) => key.split('/'))) {
    const isOwn = (project || undefined) === own;
    const summary = await withStore(invocation, (store) => store.summary(), {
      project: project || undefined,
      stack,
      ...(!isOwn && { claim: undefined }),
    });
    const { objects = 0, movedTo, last } = summary ?? {};
    const status = movedTo
      ? 'moved'
      : !summary
        ? 'not applied'
        : isOwn && listed.size > 0 && !listed.has(stack)
          ? 'unlisted'
          : 'applied';
    const last_run = last ? { started: last.started, by: last.by, result: last.result ?? null } : null;
    stacks.push({
      project: project || null,
      stack,
      status,
      objects,
      current: isOwn && stack === options.stack,
      last_run,
    });
  }

  const rows = stacks.map(({ project, stack, status, objects, current, last_run }) => [
    `${current ? '*' : ' '} ${options.all && project ? `${project}/` : ''}${stack}`,
    ...[status, String(objects), last_run ? `${renderTime(Date.parse(last_run.started))} by ${last_run.by}` : ''],
  ]);
  if (options.json) out.json(stacks);
  else if (rows.length === 0) err.prose('There are no stacks yet.');
  else out.line(renderTable([['  STACK', 'STATUS', 'OBJECTS', 'LAST RUN'], ...rows]));
  return 0;
};
