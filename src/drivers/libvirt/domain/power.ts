import { poll } from '../../../transport/wait.ts';
import type { Host } from '../objects.ts';
import { ensure, unlessMissing } from '../rpc/errors.ts';
import { type DomainHandle, domains } from '../rpc/procedures.ts';

const ASK_EVERY_MS = 2000;
const FORCE_AFTER_MS = 60_000;

export async function isRunning({ client }: Host, { uuid }: DomainHandle): Promise<boolean> {
  return ((await unlessMissing(client.call(domains.byUuid, uuid)))?.id ?? -1) !== -1;
}

export function start(host: Host, domain: DomainHandle): Promise<void> {
  return ensure(host.client.call(domains.start, domain), () => isRunning(host, domain));
}

export function powerOff(host: Host, domain: DomainHandle): Promise<void> {
  return ensure(host.client.call(domains.powerOff, domain), async () => !(await isRunning(host, domain)));
}

/** Asks again and again, since a guest that is still booting does not hear, and in the end cuts the power. */
export async function shutDown(host: Host, domain: DomainHandle): Promise<void> {
  const startedAt = Date.now();
  let askedAt = 0;
  const isDown = async () => !(await isRunning(host, domain));
  await poll(
    async () => {
      if (await isDown()) return true;
      if (Date.now() - startedAt > FORCE_AFTER_MS) {
        host.notice(`${domain.name} did not shut down when asked, so its power was cut.`);
        await powerOff(host, domain);
      } else if (Date.now() - askedAt > ASK_EVERY_MS) {
        askedAt = Date.now();
        await ensure(host.client.call(domains.shutdown, domain), isDown);
      }
      return false;
    },
    { signal: host.signal, slowestMs: 250 },
  );
}
