import { planRecovery, type Recovery } from '../../engine/adoption/takeover.ts';
import { UserError } from '../../support/errors.ts';
import { confirm } from '../confirm.ts';
import type { Handler } from '../definitions/command.ts';
import type { Options } from '../options.ts';
import { withSession } from '../planning.ts';
import { openProject } from '../project-access.ts';
import { shellWord } from '../render/ansible.ts';
import type { Painter } from '../render/output.ts';
import { lockOptions, withStore } from '../state-access.ts';

/** With the flags that choose the project. Variables and the state's URL may hold secrets, and are not repeated. */
function importLine({ chdir, stack }: Options, address: string, id: string): string {
  const flags = [...(chdir === '.' ? [] : ['-C', chdir]), ...(stack === 'default' ? [] : ['--stack', stack])];
  return ['vmctl', 'import', address, id, ...flags].map(shellWord).join(' ');
}

function render({ recovered, unproved, strays }: Recovery, options: Options, painter: Painter): string {
  const section = (title: string, lines: string[]) =>
    lines.length === 0 ? [] : [[painter.paint('bold', title), ...lines.map((line) => `  ${line}`)].join('\n')];
  const found = unproved.filter(({ candidates }) => candidates.length > 0);
  const explain = ({ address, kind, why }: Recovery['unproved'][number]) => `${address} (${kind}): ${why}`;
  const sections = [
    ...section(
      'Proved to be ours:',
      recovered.flatMap(({ address, kind, id, proof }) => [`${address} (${kind}): ${proof}`, `  ${id}`]),
    ),
    ...section(
      'Not proved. Import each that you know to be ours:',
      found
        .filter(({ broken }) => !broken)
        .flatMap((it) => [explain(it), ...it.candidates.map((id) => `  ${importLine(options, it.address, id)}`)]),
    ),
    ...section(
      'Not accepted. Delete each on the host, or import it to have it replaced:',
      found.filter(({ broken }) => broken).flatMap((it) => [explain(it), ...it.candidates.map((id) => `  ${id}`)]),
    ),
    ...section(
      'Not found, so the next apply creates them:',
      unproved.filter(({ candidates }) => candidates.length === 0).map(explain),
    ),
    ...section(
      'Marked by the lost state, but not as the manifest has them. Import or delete them:',
      strays.flatMap(({ address, kind, id }) => [`${address} (${kind})`, `  ${id}`]),
    ),
  ];
  return sections.join('\n\n') || 'The state already tracks all that the manifest declares.';
}

function toJson({ lineage, recovered, unproved, strays }: Recovery) {
  const listed = unproved.map(({ address, kind, why, candidates, broken }) => {
    const status = broken ? 'broken' : candidates.length > 0 ? 'importable' : 'missing';
    return { address, kind, status, reason: why, candidates };
  });
  return { lineage: lineage ?? null, recovered, unproved: listed, strays };
}

export const recover: Handler<{ readonly lineage?: string }> = async (invocation) => {
  const { options, out, err } = invocation;
  const project = await openProject(options);
  return withStore(invocation, async (store) => {
    // The lock comes second, since a new state is to be given the lineage that the marks carry.
    const snapshot = await store.read();
    const recovery = await withSession(invocation, { project, store, snapshot }, (session) =>
      planRecovery(session, options.lineage),
    );
    const { lineage, recovered } = recovery;
    if (options.json) out.json(toJson(recovery));
    else out.line(render(recovery, options, out));
    if (recovered.length === 0) return 0;
    await confirm(invocation, 'Record those that are proved?');

    const state = await store.lock({ ...lockOptions(invocation, 'state recover'), lineage });
    try {
      const now = await state.read();
      if (now.serial !== snapshot.serial)
        throw new UserError('the state changed meanwhile, so nothing was recorded', 'Run "vmctl state recover" again.');
      await state.commit({ ...recovery.commit(now.lineage), result: 'succeeded' });
    } finally {
      await state.release();
    }
    err.line(`\nRecorded ${recovered.length}. No host was changed. "vmctl plan" shows what is left to do.`);
    return 0;
  });
};
