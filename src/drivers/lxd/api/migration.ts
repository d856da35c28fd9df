/** Relays a migration between two servers through this client, so that they need not reach each other. */
import type { Duplex } from 'node:stream';
import { progressMeter } from '../../../toolkit/images/progress.ts';
import { HostError, messageOf } from '../../../util/errors.ts';
import { roughSize } from '../../../util/units.ts';
import type { LxdClient, Operation, Waiting } from './client.ts';
import { isRefusal, Refusal } from './errors.ts';
import type { Route } from './route.ts';

/** The request that one of the servers gets. */
interface End {
  readonly client: LxdClient;
  readonly route: Route;
  readonly body: Readonly<Record<string, unknown>>;
}

const CHANNELS = ['control', 'fs'];

function open({ client, route }: End, operation: Operation, channel: string, signal: AbortSignal): Promise<Duplex> {
  const secret = operation.metadata?.[channel];
  if (typeof secret !== 'string')
    throw new HostError(`the server offers no ${channel} channel to migrate by`, 'unknown');
  return client.socketOf(operation, route, secret, signal, { asMessages: true });
}

/**
 * Copies a stopped instance or a volume, with its snapshots. It succeeds only if both servers say so. When the relay
 * breaks, as at a kill, both end their operations, and the target deletes what it has received.
 */
export async function migrate(source: End, target: End, { signal, progress }: Required<Waiting>, bytes?: number) {
  // The target comes first, since it is the likelier to refuse. A server that is left waiting is busy for ten seconds.
  const receiving = await target.client.begin(target.route, target.body, signal);
  const sending = await source.client.begin(source.route, { ...source.body, migration: true }, signal);
  const sockets: Duplex[] = [];
  const report = progressMeter(undefined, (text) => progress(bytes ? `${text}, of about ${roughSize(bytes)}` : text));
  let relayed = 0;
  try {
    for (const channel of CHANNELS) {
      const from = await open(source, sending, channel, signal);
      sockets.push(from);
      const to = await open(target, receiving, channel, signal);
      sockets.push(to);
      from.pipe(to).pipe(from);
      // A pipe passes on an end, but not a reset.
      from.once('error', () => to.destroy());
      to.once('error', () => from.destroy());
      from.on('data', ({ length }: Buffer) => {
        relayed += length;
        report(relayed);
      });
    }
    const outcomes = await Promise.allSettled([
      source.client.complete(sending, source.route.project, { signal }),
      target.client.complete(receiving, target.route.project, { signal }),
    ]);
    const failures = outcomes.flatMap((one, at) =>
      one.status === 'rejected' ? { error: one.reason as unknown, end: at === 0 ? 'source' : 'target' } : [],
    );
    for (const { error } of failures) if (!isRefusal(error)) throw error;
    if (failures.length > 0)
      throw new Refusal(failures.map(({ error, end }) => `the ${end} says: ${messageOf(error)}`).join('; '));
  } finally {
    for (const socket of sockets) socket.destroy();
  }
}
