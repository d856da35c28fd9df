/**
 * The engine's side of an image transfer. A background job in the engine advances it, so a read can miss any phase, and
 * old engines forget a transfer as soon as it ends.
 */
import { HostError } from '../../../../util/errors.ts';
import { act, add, type Host, until } from '../../api/calls.ts';
import type { Entity } from '../../api/entity.ts';
import { unlessMissing } from '../../api/faults.ts';

const IDLE_SECONDS = 300;

const pathOf = (id: string) => `/imagetransfers/${id}`;
const phaseOf = (transfer: Entity) => transfer.text('phase') ?? 'unknown';
const isOver = (transfer: Entity) => /^finished_(success|failure)$/.test(phaseOf(transfer));
const isPaused = (transfer: Entity) => phaseOf(transfer).startsWith('paused');

/** In these phases the engine ends the transfer by itself, and a cancel could destroy a finished upload. */
export const isEnding = (transfer: Entity) => /^(finalizing|finished|cancelled)/.test(phaseOf(transfer));

/** The engine's replies link to the disk as `image`. */
export async function unfinishedTransfer({ client }: Host, disk: string): Promise<Entity | undefined> {
  return (await client.list('/imagetransfers')).find(
    (transfer) => transfer.link('image') === disk && !isOver(transfer),
  );
}

/** No `format` is sent, so the transfer carries the bytes of the volume unconverted. */
export function beginTransfer(host: Host, disk: string, direction: 'upload' | 'download'): Promise<string> {
  return add(host, '/imagetransfers', {
    image_transfer: { disk: { id: disk }, direction, inactivity_timeout: IDLE_SECONDS },
  });
}

/** Returns the transfer once it accepts data. One that was paused, after a crash or a long silence, is resumed. */
export async function untilTransferring(host: Host, id: string): Promise<Entity> {
  const untilSteady = () =>
    until(host, pathOf(id), (one) => phaseOf(one) === 'transferring' || isPaused(one) || isEnding(one));
  let transfer = await untilSteady();
  if (transfer && isPaused(transfer)) {
    await act(host, `${pathOf(id)}/resume`);
    transfer = await untilSteady();
  }
  if (transfer && phaseOf(transfer) === 'transferring') return transfer;
  throw new HostError(
    `the engine stopped the image transfer${transfer ? ` in phase ${phaseOf(transfer)}` : ''}`,
    'refused',
    "See the engine's events. A host must be up, and its ovirt-imageio running.",
  );
}

/** Returns whether the transfer may have succeeded. Only the disk's status can confirm that. */
export async function untilEnded(host: Host, id: string): Promise<boolean> {
  const transfer = await until(host, pathOf(id), isOver);
  return !transfer || phaseOf(transfer) === 'finished_success';
}

/** Cancelling an upload deletes its disk. */
export async function endTransfer(host: Host, id: string, action: 'finalize' | 'cancel'): Promise<boolean> {
  const transfer = await host.client.get(pathOf(id));
  if (transfer && !isEnding(transfer)) await unlessMissing(act(host, `${pathOf(id)}/${action}`));
  return untilEnded(host, id);
}
