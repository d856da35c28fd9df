/** Asks both hosts whether the plan's moves can be made, and what they cost. */

import type { Diagnostics } from '../../../model/diagnostic.ts';
import { isAtLeast } from '../../../model/impact.ts';
import type { MoveAssessment } from '../../../sdk/index.ts';
import { UserError } from '../../../util/errors.ts';
import { groupBy } from '../../../util/json.ts';
import { roughSize } from '../../../util/units.ts';
import { asPlanned } from '../../desired/expand.ts';
import type { Spec } from '../../desired/resource-values.ts';
import { type Hosts, track } from '../../providers/hosts.ts';
import { hostOf } from '../../providers/providers.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import type { Move, Operation } from '../order/operations.ts';
import { nameSome } from '../trash/expiry.ts';
import { remedyWithTrash } from '../trash/room.ts';
import { changesHost, type Moving } from './sources.ts';

interface AssessContext {
  readonly hosts: Hosts;
  readonly lineage: string;
  readonly diagnostics: Diagnostics;
  readonly specs: ReadonlyMap<string, Spec>;
}

async function assessOne(moving: Moving, move: Move, { hosts, lineage, diagnostics, specs }: AssessContext) {
  const { desired, prior, seen } = moving;
  if (!seen)
    throw new UserError(
      `${desired.address} cannot be read, so it cannot be moved`,
      'Fix what the warning about it names.',
    );
  const { decision: first } = move;
  const isCarried = moving !== first;
  const isOff = !!first.seen && !!first.desired.kind.machine?.isStopped(first.seen);
  return desired.kind.relocation?.assess({
    ...(await hosts.context(desired.connection, true)),
    spec: asPlanned(desired.spec),
    source: { ...(await hosts.context(prior.connection, true)), object: track(prior, lineage), id: seen.id, seen },
    sameHost: !changesHost(moving),
    isCarried,
    cold: isOff || isAtLeast(first.impact, 'restart'),
    carried: (isCarried ? [] : move.carried).map(({ prior: { kind, id = '' }, desired: { spec } }) => ({
      kind,
      id,
      spec: asPlanned(spec),
    })),
    plannedAt: (address) => {
      const spec = specs.get(address);
      return spec && asPlanned(spec);
    },
    refuse: ({ path, message, remedy }) => diagnostics.error(message, desired.placeOf(path), remedy, desired.address),
  });
}

/** Sets the move's `assessments`. */
export async function assessMove(move: Move, context: AssessContext): Promise<void> {
  const assessments = new Map<string, MoveAssessment>();
  for (const moving of [...move.carried, move.decision])
    assessments.set(moving.desired.address, (await assessOne(moving, move, context)) ?? { impact: 'none' });
  move.assessments = assessments;
}

/** What the move of a machine costs holds for all that it carries. */
export function impactOfMove({ assessments, address }: Move): MoveAssessment['impact'] {
  return assessments?.get(address)?.impact ?? 'restart';
}

/** Reports each place that has no room for all that the plan copies there. */
export function checkRoomForMoves(
  operations: readonly Operation[],
  records: RecordIndex,
  diagnostics: Diagnostics,
): void {
  const copies = operations
    .filter((operation) => operation.type === 'move')
    .flatMap(({ decision, carried, assessments }) =>
      [...carried, decision].flatMap(({ desired }) => {
        const room = assessments?.get(desired.address)?.room;
        return room ? { desired, ...room } : [];
      }),
    );
  for (const group of groupBy(copies, ({ desired, place }) => `${hostOf(desired.connection)} ${place}`).values()) {
    const [{ desired, place, freeBytes }] = group as [(typeof copies)[number]];
    const bytes = group.reduce((sum, copy) => sum + copy.bytes, 0);
    if (bytes <= freeBytes) continue;
    const names = nameSome(group.map((copy) => copy.desired.address));
    const message = `${place} on ${desired.connection.provider} has ${roughSize(freeBytes)} free, but moving ${names} takes ${roughSize(bytes)}`;
    const remedy = remedyWithTrash(
      { message, remedy: 'Make room there, or choose another place.' },
      desired.connection,
      records,
    );
    diagnostics.error(message, desired.placeOf([]), remedy, desired.address);
  }
}
