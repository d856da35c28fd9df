import { resolve } from 'node:path';
import { migrate as migrateStack } from '../../../state/migrate.ts';
import { UserError } from '../../../util/errors.ts';
import type { Handler } from '../../definitions/command.ts';
import { homeOf, lockOptions, withStore } from '../../state-access.ts';

export const backup: Handler = (invocation, file) =>
  withStore(invocation, async (store) => {
    if (file?.includes('://'))
      throw new UserError('a backup goes to a file', 'To move the state to a database, use "vmctl state migrate".');
    invocation.out.line(await store.backup(file && resolve(file)));
    return 0;
  });

export const restore: Handler = (invocation, backup) =>
  withStore(invocation, async (store) => {
    const { source, displaced } = await store.restore(backup, lockOptions(invocation, 'state restore'));
    invocation.out.prose(`Restored ${source}. Objects made since then are not tracked: run "vmctl plan" to see them.`);
    if (displaced) invocation.out.prose(`The state that it replaced is kept as ${displaced}.`);
    return 0;
  });

export const migrate: Handler<{ readonly toStack?: string; readonly toProject?: string }> = (invocation, state) => {
  const { options, out } = invocation;
  const renamed = options.toProject === undefined ? undefined : { project: options.toProject || undefined };
  return withStore(invocation, (source) =>
    withStore(
      invocation,
      async (target) => {
        const locking = { ...lockOptions(invocation, 'state migrate'), home: await homeOf(invocation) };
        const count = await migrateStack(source, target, locking, renamed);
        out.prose(`Moved ${count} object${count === 1 ? '' : 's'} from ${source.label} to ${target.label}.`);
        out.prose(`From now on, ${state ? 'name that with --state or' : 'leave out --state and'} VMCTL_STATE.`);
        return 0;
      },
      {
        state,
        stack: options.toStack ?? options.stack,
        claim: undefined,
        ...renamed,
      },
    ),
  );
};

export const rekey: Handler = (invocation) =>
  withStore(invocation, async (store) => {
    const passphrase = process.env.VMCTL_NEW_PASSPHRASE;
    if (!passphrase) throw new UserError('VMCTL_NEW_PASSPHRASE is not set', 'Set it to the new passphrase.');
    await store.rekey(passphrase, lockOptions(invocation, 'state rekey'));
    invocation.out.prose(`Sealed ${store.label} anew. From now on, set VMCTL_PASSPHRASE to the new passphrase.`);
    return 0;
  });
