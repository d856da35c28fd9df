/** What kept VMs, disks and templates have in common. */

import type { CheckContext, KeepContext, StepContext, Tracked } from '../../../../sdk/index.ts';
import { parseTrashLabel, trashLabel } from '../../../../toolkit/trash.ts';
import { isDefinite, messageOf } from '../../../../util/errors.ts';
import { type Host, listed } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { Fault } from '../../api/faults.ts';
import { type MarkField, markOn, withMark } from './marks.ts';
import { WrongName } from './names.ts';

type Keep = Pick<KeepContext<OvirtClient, { name: string }>, 'id' | 'spec' | 'until'> & {
  readonly object: Pick<Tracked<unknown>, 'mark'>;
};

/** The label is the last thing that a keep writes and the first that a restore removes. */
export function withLabel(text: string | undefined, { id, object, spec, until }: Keep): string {
  return `${trashLabel(spec.name, until)} ${withMark(text, object.mark, id)}`;
}

/** Copies inherit the label, so it counts only beside the object's own mark. */
export function keptAs(entity: Entity, field: MarkField = 'comment') {
  const [mark, label] = [markOn(entity, field), parseTrashLabel(entity.text(field))];
  return mark && label && { ...label, mark, entity, id: entity.id };
}

export async function keptIn(host: Host, collection: string, field?: MarkField) {
  return (await listed(host, collection)).flatMap((entity) => keptAs(entity, field) ?? []);
}

/** Whether the plan leaves this VM in the trash, and so does nothing to free what it still has. */
export function staysKept({ inTrash }: Pick<CheckContext<OvirtClient, unknown>, 'inTrash'>, vm: Entity): boolean {
  return inTrash.has(vm.id) && keptAs(vm) !== undefined;
}

/** The room that these disks take, with their snapshots. */
export function bytesOf(disks: readonly Entity[]): number {
  return disks.reduce((sum, disk) => sum + (disk.number('total_size') || disk.number('actual_size') || 0), 0);
}

type Steps = Host & Pick<StepContext<OvirtClient, unknown>, 'step'>;

/** For what the manifest does not declare. It may have gone or been taken meanwhile, so a refusal is only reported. */
export function putBack(context: Steps, step: string, failure: string, work: () => Promise<unknown>): Promise<void> {
  return context.step(step, () =>
    work().catch((error: unknown) => {
      if (!(error instanceof WrongName || (error instanceof Fault && isDefinite(error)))) throw error;
      context.notice(`${failure}: ${messageOf(error)}`);
    }),
  );
}

/** Adds what a keep finds now to what an interrupted one has noted, which is how the object was in service. */
export function noted<T extends { readonly id: string }>(earlier: readonly T[] = [], now: readonly T[] = []): T[] {
  return [...earlier, ...now.filter(({ id }) => !earlier.some((one) => one.id === id))];
}
