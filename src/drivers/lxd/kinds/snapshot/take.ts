import { tolerating } from '../../../../util/tolerate.ts';
import { ensure, isRefusal } from '../../api/errors.ts';
import { outlastChanges } from '../../api/operations.ts';
import { below } from '../../api/route.ts';
import { machineOf } from '../instance/machine.ts';
import { isRunning, type LocatedInstance } from '../instance/read.ts';
import { entitySchema, retryWrite } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';
import { NEVER_EXPIRES } from '../shared/snapshot-marks.ts';

/** Succeeds if the instance has a snapshot of that name already. */
export async function takeSnapshot(host: Host, located: LocatedInstance, name: string): Promise<void> {
  const { route, instance } = located;
  const exists = async () => {
    await outlastChanges(host, route);
    return !!(await host.client.find(below(route, 'snapshots', name), entitySchema));
  };
  // The agent of a VM cannot freeze file systems, so they are only flushed.
  if (instance.type === 'virtual-machine' && isRunning(instance) && (await machineOf(host, located).agent?.()))
    await tolerating(isRefusal, retryWrite(host, 'POST', below(route, 'exec'), { command: ['sync'] }));
  await ensure(retryWrite(host, 'POST', below(route, 'snapshots'), { name, expires_at: NEVER_EXPIRES }), exists);
}
