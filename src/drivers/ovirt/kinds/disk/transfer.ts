/** The engine's side of a transfer. Its poller does the work, so any phase can be missed, and old engines forget a transfer as soon as it ends. */
import { HostError } from '../../../../util/errors.ts';
import { act, add, type Host, until } from '../../api/calls.ts';
import type { Entity } from '../../api/entity.ts';
import { unlessMissing } from '../../api/faults.ts';

const IDLE_SECONDS = 300;

const pathOf = (id: string) => `/imagetransfers/${id}`;
const phaseOf = (transfer: Entity) => transfer.text('phase') ?? 'unknown';
const isOver = (transfer: Entity) => /^finished_(success|failure)$/.test(phaseOf(transfer));
const isPaused = (transfer: Entity) => phaseOf(transfer).startsWith('paused');

/** Past this point the engine ends it by itself, and a cancel could destroy a finished upload. */
export const isEnding = (transfer: Entity) => /^(finalizing|finished|cancelled)/.test(phaseOf(transfer));

/** Replies name the disk as `image`. */
export async function unfinishedTransfer({ client }: Host, disk: string): Promise<Entity | undefined> {
  return (await client.list('/imagetransfers')).find(
    (transfer) => transfer.link('image') === disk && !isOver(transfer),
  );
}

/** With no `format`, the bytes are those of the volume itself. */
export function beginTransfer(host: Host, disk: string, direction: 'upload' | 'download'): Promise<string> {
  return add(host, '/imagetransfers', {
    image_transfer: { disk: { id: disk }, direction, inactivity_timeout: IDLE_SECONDS },
  });
}

/** Gives the transfer once it takes bytes. One that a crash or a long silence left paused is resumed. */
export async function transferring(host: Host, id: string): Promise<Entity> {
  const atRest = () =>
    until(host, pathOf(id), (one) => phaseOf(one) === 'transferring' || isPaused(one) || isEnding(one));
  let transfer = await atRest();
  if (transfer && isPaused(transfer)) {
    await act(host, `${pathOf(id)}/resume`);
    transfer = await atRest();
  }
  if (transfer && phaseOf(transfer) === 'transferring') return transfer;
  throw new HostError(
    `the engine stopped the image transfer${transfer ? ` in phase ${phaseOf(transfer)}` : ''}`,
    'refused',
    "See the engine's events. A host must be up, and its ovirt-imageio running.",
  );
}

/** Gives whether it may have succeeded. Only the disk can confirm that. */
export async function ended(host: Host, id: string): Promise<boolean> {
  const transfer = await until(host, pathOf(id), isOver);
  return !transfer || phaseOf(transfer) === 'finished_success';
}

/** A cancelled upload takes its disk with it. */
export async function endTransfer(host: Host, id: string, action: 'finalize' | 'cancel'): Promise<boolean> {
  const transfer = await host.client.get(pathOf(id));
  if (transfer && !isEnding(transfer)) await unlessMissing(act(host, `${pathOf(id)}/${action}`));
  return ended(host, id);
}
