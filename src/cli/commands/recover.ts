import { planRecovery } from '../../engine/actions/takeover.ts';
import { UserError } from '../../util/errors.ts';
import { confirm } from '../confirm.ts';
import type { Handler } from '../definitions/command.ts';
import { withSession } from '../planning.ts';
import { openProject } from '../project-access.ts';
import { recoveryToJson, renderRecovery } from '../render/recovery.ts';
import { lockOptions, withStore } from '../state-access.ts';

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
    if (options.json) out.json(recoveryToJson(recovery));
    else out.line(renderRecovery(recovery, options, out));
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
    err.prose(`\nRecorded ${recovered.length}. No host was changed. "vmctl plan" shows what is left to do.`);
    return 0;
  });
};
