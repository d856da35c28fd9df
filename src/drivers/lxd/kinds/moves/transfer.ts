/** What the moves of instances and of volumes have in common. */
import * as z from 'zod';
import type { MoveAssessment, Problem } from '../../../../sdk/index.ts';
import { HostError } from '../../../../util/errors.ts';
import { equal } from '../../../../util/json.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { roughSize } from '../../../../util/units.ts';
import { isRefusal } from '../../api/errors.ts';
import type { Route } from '../../api/route.ts';
import { listedBelow } from '../shared/extras.ts';
import type { Host } from '../shared/scope.ts';

const spaceSchema = z.object({ space: z.object({ total: z.number(), used: z.number().default(0) }) });

/** Undefined if the size is unknown, the pool does not exist yet, or this client may not ask. */
export async function roomIn(
  { client }: Host,
  pool: string | undefined,
  member: string | undefined,
  bytes: number | undefined,
): Promise<MoveAssessment['room']> {
  if (!bytes || !pool) return undefined;
  const route = { path: ['storage-pools', pool, 'resources'], target: member };
  const { space } = (await tolerating(isRefusal, client.get(route, spaceSchema))) ?? {};
  return space?.total ? { place: `the pool "${pool}"`, bytes, freeBytes: space.total - space.used } : undefined;
}

export function lackOfRoom(room: MoveAssessment['room'], path: Problem['path']): Problem[] {
  if (!room || room.bytes <= room.freeBytes) return [];
  const message = `${room.place} has ${roughSize(room.freeBytes)} free, but the move takes ${roughSize(room.bytes)}`;
  return [{ path, message, remedy: 'Make room there, or choose another pool.' }];
}

async function namesBelow(host: Host, route: Route, what: 'snapshots' | 'backups'): Promise<string[]> {
  return (await listedBelow(host, route, what)).map(({ name }) => name).sort();
}

/** No move but a rename takes them along. */
export async function lostBackups(host: Host, route: Route): Promise<Problem[]> {
  return (await namesBelow(host, route, 'backups')).map((name) => ({
    path: [],
    message: `its backup "${name}" cannot move with it`,
    remedy: 'Download that if you need it, and delete it.',
  }));
}

export function refuseMisplaced({ refuse }: { refuse(problem: Problem): void }): MoveAssessment {
  refuse({
    path: [],
    message: 'it is gone from its place on the source, and what has its mark there may be a copy of it',
    remedy: 'If it was renamed or moved, say so in the manifest, and apply that before you change its provider.',
  });
  return { impact: 'none' };
}

export function unverified(what: string): HostError {
  return new HostError(`the copy is not trusted, because ${what}`, 'refused', 'The source is whole. Apply again.');
}

export async function verifySnapshots(source: Host, from: Route, target: Host, to: Route): Promise<void> {
  const [sent, arrived] = [await namesBelow(source, from, 'snapshots'), await namesBelow(target, to, 'snapshots')];
  if (!equal(sent, arrived)) throw unverified(`it has the snapshots [${arrived.join(', ')}], not [${sent.join(', ')}]`);
}
